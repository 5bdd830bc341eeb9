"""Each equation against a hand-worked or plain NumPy value."""

import math
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from cmlreid_jax.clip.weights import load_clip
from cmlreid_jax.config.load import load_settings
from cmlreid_jax.methods import akfp, fine_tuning, losses, state_statistics
from cmlreid_jax.methods.casp import Casp
from cmlreid_jax.methods.registry import build_method
from cmlreid_jax.methods.stage import Batch, SiteSize, Task
from cmlreid_jax.runtime.hardware import build_towers

TASK = Task(0, (SiteSize(8, 4),))
PEOPLE = np.repeat(np.arange(4), 2)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def norm(values, layer):
    centred = values - values.mean(-1, keepdims=True)
    return centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * layer["scale"] + layer["bias"]


def dense(values, layer):
    return values @ layer["kernel"] + layer.get("bias", 0)


def block(tokens, params, heads, causal=False):
    """One sequence through one transformer block."""
    stacked = dense(norm(tokens, params["attention_norm"]), params["qkv"])
    mixed = []
    for q, k, v in zip(*(np.split(x, heads, 1) for x in np.split(stacked, 3, 1)), strict=True):
        scores = q @ k.T / math.sqrt(q.shape[1]) - causal * 1e9 * np.tri(len(q), k=-1).T
        mixed.append(softmax(scores, 1) @ v)
    tokens = tokens + dense(np.concatenate(mixed, 1), params["attention_out"])
    hidden = dense(norm(tokens, params["mlp_norm"]), params["mlp_in"])
    return tokens + dense(hidden / (1 + np.exp(-1.702 * hidden)), params["mlp_out"])


def read_prompt(tokens, tower):
    last = block(tokens + tower["positions"][: len(tokens)], tower["block_0"], 2, causal=True)[-1]
    return dense(norm(last, tower["final_norm"]), tower["projection"])


def standardised(features, statistics):
    return (features - statistics["means"].mean(0)) / np.sqrt(statistics["variance"] + 1e-6)


def plain_context(params, memory, feature):
    """Eq. 2."""
    context = params["casp"]["context"]
    pieces = np.split(standardised(feature, memory["statistics"]), 8)
    tokens = np.stack([piece @ w for piece, w in zip(pieces, context["pieces"], strict=True)])
    tokens = block(tokens, context["block"], heads=1)
    return norm(softmax(tokens @ context["query"]) @ tokens, context["norm"])


def plain_text_embedding(params, memory, feature):
    """Eq. 3 to 5."""
    base, layers, text = params["casp"]["base"], params["casp"]["modulator"], params["text"]
    context = plain_context(params, memory, feature)
    x = dense(context, layers["context"]) + dense(base.mean(0), layers["base"])
    hidden = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    modulation = 0.02 * dense(hidden, layers["tokens"]).reshape(4, -1)
    return read_prompt(
        np.concatenate([text["start"], base, modulation, text["end"]]), text["tower"]
    )


def plain_triplet(features, people, margin=0.3):
    terms = []
    for anchor, person in zip(features, people, strict=True):
        distances = np.linalg.norm(features - anchor, axis=1)
        hardest = distances[people == person].max() - distances[people != person].min()
        terms.append(max(hardest + margin, 0))
    return np.mean(terms)


class Case:
    """A method with every learned parameter and statistic away from its start."""

    def __init__(self, arguments=""):
        self.settings = settings = load_settings(f"tiny:{arguments}", ["--config.method=cmlreid"])
        self.towers = build_towers(settings.model)
        self.method, self.casp = build_method(settings, self.towers), Casp(settings, self.towers)
        self.clip = load_clip("random", settings.model.shapes, settings.model.size)
        params, memory = jax.device_get(self.method.init(jax.random.key(0), self.clip))
        random = np.random.default_rng(0)
        params["classifier"] = {"scale": np.ones(32), "kernel": np.zeros((32, 4))}
        for name in params.keys() & {"akfp", "classifier", "context_state"}:
            params[name] = jax.tree.map(lambda x: x + random.normal(0, 0.2, x.shape), params[name])
        self.params = {**params, "encoder": self.clip.image_params()}
        memory["statistics"] |= {"means": random.normal(size=(2, 32)), "sites": np.ones(2)}
        memory["statistics"]["variance"] = random.uniform(0.5, 2, 32)
        if "prototypes" in memory:
            memory["prototypes"] = {
                "values": random.normal(size=(2, 32)),
                "started": np.ones(2, bool),
            }
        self.memory, self.stages = memory, self.method.stages(TASK)
        self.pixels = random.uniform(0, 255, (8, 32, 16, 3))
        self.features = random.normal(size=(8, 32))

    def batch(self, inputs, photos=range(8)):
        return Batch(
            inputs, np.array(photos), PEOPLE, PEOPLE, np.ones(8, int), jax.random.key(0), 0.5
        )

    def texts(self):
        return jax.jit(self.casp.text_embeddings)(self.params, self.memory, self.features)

    def encoder_loss(self):
        return jax.jit(self.stages[-1].loss)(self.params, self.memory, self.batch(self.pixels))


@pytest.fixture(scope="module")
def case():
    return Case()


def test_eq_2_to_5(case):
    contexts = jax.jit(case.casp.context)(case.params, case.memory, case.features)
    for feature, context, text in zip(case.features, contexts, case.texts(), strict=True):
        np.testing.assert_allclose(
            context, plain_context(case.params, case.memory, feature), atol=1e-4
        )
        expected = plain_text_embedding(case.params, case.memory, feature)
        np.testing.assert_allclose(text, expected, atol=1e-4)


def test_casp_never_pairs_a_photo_with_itself_or_its_repeat(case):
    photos = [0, 0, 2, 3, 4, 5, 6, 7]
    logits = unit(case.features) @ unit(np.asarray(case.texts())).T / 0.07
    expected = 0
    for scores, anchor in product((logits, logits.T), range(2, 8)):
        others = np.delete(scores[anchor], anchor)
        expected += (np.log(np.exp(others).sum()) - scores[anchor, anchor ^ 1]) / 8
    batch = case.batch(case.features, photos)
    total, (_, terms) = jax.jit(case.casp.loss)(case.params, case.memory, batch)
    assert terms["contrastive"] == pytest.approx(expected, rel=1e-4)
    assert total == pytest.approx(float(expected + terms["state"]), rel=1e-4)


def test_eq_6():
    prototypes = akfp.init(2)[1]["prototypes"]
    prototypes = akfp.update_prototypes(
        prototypes, jnp.array([[1, 0], [3, 4]]), jnp.array([1, 1]), 0.25
    )
    assert prototypes["values"].tolist() == [[0, 0], [2, 2]]
    prototypes = akfp.update_prototypes(
        prototypes, jnp.array([[5, 7], [6, 10]]), jnp.array([0, 1]), 0.25
    )
    assert prototypes["values"].tolist() == [[5, 7], [3, 4]]
    prototypes = akfp.update_prototypes(prototypes, jnp.array([[1, 3]]), jnp.array([0]), 0.25)
    assert prototypes["values"].tolist() == [[4, 6], [3, 4]]


def test_eq_8_and_9():
    heads = jnp.array([[[1, 0], [0, 1]], [[0, 2], [0, 0]]])
    projected = akfp.project(heads, jnp.array([[0.75, 0.25]]), jnp.array([[4, 8 / 3]]))
    np.testing.assert_allclose(projected, [[3, 4]], rtol=1e-6)
    pairs = jnp.array([[3, 4], [0, 0]]), jnp.array([[2, 0], [1, 1]])
    assert akfp.projection_loss(*pairs) == pytest.approx((0.4 + 1) / 2)


def test_eq_6_to_10_as_the_stage_joins_them(case):
    params, memory = case.params, case.memory
    features = np.asarray(fine_tuning.encode(case.towers, params["encoder"], case.pixels).projected)
    texts = np.stack([plain_text_embedding(params, memory, feature) for feature in features])
    prototype = 0.999 * memory["prototypes"]["values"][1] + 0.001 * texts.mean(0)
    heads = params["akfp"]
    weights = softmax(dense(standardised(features, memory["statistics"]), heads["state"]), 1)
    projected = sum(weights[:, [s]] * (features @ heads["projections"][s]) for s in (0, 1))
    projection = (1 - unit(projected) @ unit(prototype)).mean()
    neck = (features - features.mean(0)) / np.sqrt(features.var(0) + 1e-5)
    logs = log_softmax(neck * params["classifier"]["scale"] @ params["classifier"]["kernel"], 1)
    identity = -(0.9 * logs[np.arange(8), PEOPLE] + 0.1 * logs.mean(1)).mean()

    total, (new_memory, terms) = case.encoder_loss()
    expected = identity + plain_triplet(features, PEOPLE) + 0.5 * projection
    assert total - terms["state"] == pytest.approx(expected, rel=1e-4)
    expected = [memory["prototypes"]["values"][0], prototype]
    np.testing.assert_allclose(new_memory["prototypes"]["values"], expected, atol=1e-6)


def test_triplets_with_uneven_people():
    features, people = (
        np.random.default_rng(0).normal(5, 0.1, (7, 4)),
        np.array([0, 0, 0, 1, 2, 2, 1]),
    )
    ours = losses.triplet_loss(losses.euclidean_distances(features), people, 0.3)
    assert ours == pytest.approx(plain_triplet(features, people), rel=1e-4)


@pytest.mark.parametrize(("people", "expected"), [([0, 0, 0, 0], 0), ([0, 0, 1, 1], 0.3)])
def test_identical_features_have_a_finite_gradient(people, expected):
    def loss(features):
        return losses.triplet_loss(losses.euclidean_distances(features), jnp.array(people), 0.3)

    value, gradient = jax.value_and_grad(loss)(jnp.ones((4, 3)))
    assert value == pytest.approx(expected) and np.isfinite(gradient).all()


def test_the_classifier_starts_at_class_means():
    features = jnp.array([[1.0, 7], [1, 5], [3, 7], [3, 7], [1, 5], [3, 5]])
    classifier = fine_tuning.class_mean_classifier(features, jnp.array([0, 0, 1, 1, 2, 2]), 3)
    half = math.sqrt(0.5)
    np.testing.assert_allclose(classifier["kernel"].T, [[-1, 0], [half, half], [0, -1]], atol=1e-5)


def test_the_absent_state_drifts_with_the_present_one():
    statistics = state_statistics.empty(1)
    for site, state in (([0, 2], 0), ([4, 6], 0), ([9, 11], 1)):
        statistics = state_statistics.add_site(
            statistics, jnp.array(site)[:, None], jnp.full(2, state)
        )
    assert statistics["means"].tolist() == [[3], [10]]
    statistics = state_statistics.follow_drift(statistics, jnp.array([[11], [17]]), 0.5)
    assert statistics["means"].tolist() == [[5], [12]] and statistics["variance"].tolist() == [5]


@pytest.mark.parametrize(
    ("absent", "sites", "expected"), [(30, [1, 1], 17), (15, [1, 1], 15), (30, [1, 0], 30)]
)
def test_the_absent_state_is_kept_within_three_and_a_half_deviations(absent, sites, expected):
    statistics = {
        "means": jnp.array([[10.0], [absent]]),
        "sites": jnp.array(sites),
        "variance": jnp.array([4.0]),
    }
    limited = state_statistics.limit_gap(statistics, jnp.array([[8.0], [12.0]]))
    np.testing.assert_allclose(limited["means"], [[10], [expected]], rtol=1e-6)


def test_the_state_loss_counts_seen_states_only():
    def always_three_to_one(draws):
        return jnp.log(jnp.array([3, 1])) + 0 * draws

    for sites, expected in (([0, 2], math.log(4)), ([1, 2], math.log(4 * 4 / 3) / 2)):
        statistics = {**state_statistics.empty(1), "sites": jnp.array(sites)}
        loss = state_statistics.state_loss(statistics, jax.random.key(0), always_three_to_one)
        assert loss == pytest.approx(expected)


def test_without_casp_the_prompt_is_the_frozen_phrase():
    case = Case("ablation=no-casp")
    assert [stage.name for stage in case.stages] == ["AKFP"]
    phrase = read_prompt(
        case.clip.embed_phrase("a photo of a person"), case.params["text"]["tower"]
    )
    np.testing.assert_allclose(case.texts(), np.tile(phrase, (8, 1)), atol=1e-4)


def test_without_the_context_encoder_every_photo_gets_one_prompt(case):
    assert np.ptp(np.asarray(Case("ablation=no-context").texts()), axis=0).max() < 1e-5
    assert np.ptp(np.asarray(case.texts()), axis=0).max() > 0.1


def test_without_akfp_there_is_no_prototype_or_projection():
    case = Case("ablation=no-akfp")
    _, (memory, terms) = case.encoder_loss()
    assert set(terms) == {"identity", "triplet"} and "prototypes" not in memory
    assert "akfp" not in case.params and case.stages[0].name == "CASP"


def test_without_the_projection_loss_the_total_leaves_it_out():
    total, (_, terms) = Case("ablation=no-projection-loss").encoder_loss()
    assert total == pytest.approx(float(terms["identity"] + terms["triplet"] + terms["state"]))
    assert terms["projection"] > 0.1


def test_a_single_prototype_takes_both_states_and_beta_can_decay():
    case = Case("ablation=single-prototype,beta=1,akfp.beta_decay=0.25")
    features = fine_tuning.encode(case.towers, case.params["encoder"], case.pixels).projected
    texts = [plain_text_embedding(case.params, case.memory, f) for f in np.asarray(features)]
    old = case.memory["prototypes"]["values"]
    new = case.encoder_loss()[1][0]["prototypes"]["values"]  # from a CC batch, half way through
    np.testing.assert_allclose(new, [(old[0] + np.mean(texts, 0)) / 2, old[1]], atol=1e-4)


def test_rounds_share_out_one_budget_and_one_schedule(case):
    parts = Case("akfp.rounds=3").stages
    assert [stage.name for stage in parts] == ["CASP", "AKFP"] * 3
    for whole, own in zip(case.stages, (parts[0::2], parts[1::2]), strict=True):
        rates = [part.schedule(step) for part in own for step in range(part.steps)]
        assert rates == [whole.schedule(step) for step in range(whole.steps)]
        assert [len(part.before) for part in own] == [1, 0, 0]
