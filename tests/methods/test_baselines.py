"""Each baseline's loss against its recipe in NumPy, and what it keeps from task to task."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.special import expit, log_softmax, softmax

from cmlreid_jax.clip.weights import load_clip
from cmlreid_jax.config.settings import BatchShape, Encoder, Model, Retention, Settings
from cmlreid_jax.methods import aka, lwf
from cmlreid_jax.methods.registry import build_method
from cmlreid_jax.methods.stage import Batch, SiteSize, Task
from cmlreid_jax.runtime.hardware import build_towers

MODEL = Model("tiny", "random", height=16, width=16, precision="float32")
SETTINGS = Settings(model=MODEL, batch=BatchShape(people=4, images=2))
TOWERS = build_towers(MODEL)
CLIP = load_clip(MODEL.weights, MODEL.shapes, MODEL.size)
PEOPLE = np.array([2, 2, 0, 0, 3, 3, 1, 1])
PIXELS = np.random.default_rng(0).uniform(0, 255, (8, 16, 16, 3)).astype(np.float32)
encode = jax.jit(lambda encoder: TOWERS.image.apply({"params": encoder}, PIXELS))


def batch_of(inputs):
    zeros = np.zeros(8, np.int32)
    return Batch(inputs, np.arange(8), PEOPLE, zeros, zeros, jax.random.key(1), np.float32(0))


def begin(name, settings=SETTINGS):
    """(a function from a task's index to its stages, the first parameters)."""
    method = build_method(replace(settings, method=name), TOWERS)
    params, _ = jax.jit(lambda key: method.init(key, CLIP))(jax.random.key(0))
    params = {"encoder": CLIP.image_params(), **params}
    return lambda index: method.stages(Task(index, (SiteSize(8, 4),))), params


def transformed(transforms, params):
    for transform in transforms:
        batch = batch_of(encode(params["encoder"]).projected)
        params, _ = jax.jit(transform.apply)(params, {}, batch)
    return jax.device_get(params)


def trained(stage, params):
    """Noise on all that the stage trains stands in for its steps."""
    random = np.random.default_rng(1)

    def move(path, leaf):
        name = jax.tree_util.keystr(path, simple=True, separator="/") + "/"
        moves = any(name.startswith(f"{group}/") for group in stage.trains)
        return leaf + 0.05 * moves * random.standard_normal(leaf.shape, np.float32)

    return jax.tree.map_with_path(move, params)


def learned(stages, params):
    for stage in stages:
        params = transformed(stage.after, trained(stage, transformed(stage.before, params)))
    return params


def loss_of(stage, params, inputs=PIXELS):
    total, (_, terms) = jax.jit(stage.loss)(params, {}, batch_of(inputs))
    return {"total": float(total)} | {name: float(value) for name, value in terms.items()}


def depths(params):
    return [np.asarray(features, float) for features in encode(params["encoder"])]


def neck(features):
    return (features - features.mean(0)) / np.sqrt(features.var(0) + 1e-5)


def head(classifier, features):
    return neck(features) * classifier["scale"] @ classifier["kernel"]


def smoothed_cross_entropy(logits):
    logs = log_softmax(logits, axis=1)
    return -np.mean(0.9 * logs[np.arange(8), PEOPLE] + 0.1 * logs.mean(1))


def hard_triplet(features, bend=lambda distances: distances):
    hinges = []
    for anchor, person in zip(features, PEOPLE, strict=True):
        distances, same = bend(np.linalg.norm(features - anchor, axis=1)), person == PEOPLE
        hinges.append(max(0, distances[same].max() - distances[~same].min() + 0.3))
    return np.mean(hinges)


def distillation(student, teacher):
    return -4 * np.mean(np.sum(softmax(teacher / 2, axis=1) * log_softmax(student / 2, axis=1), 1))


def graph_convolution(graph, features, kept):
    """On the whole joined graph, as the AKA paper has it."""

    def within(nodes):
        edges = expit((nodes[:, None] - nodes) @ graph["edge_kernel"] + graph["edge_bias"])
        np.fill_diagonal(edges, 1)
        return edges

    vertices = graph["vertices"]
    across = softmax(-(np.linalg.norm(features[:, None] - vertices, axis=2) ** 2) / 4, axis=0)
    joined = np.block([[within(features), across], [across.T, within(vertices)]]) + np.eye(8 + 64)
    nodes = np.where(kept, np.vstack([features, vertices]) / 0.4, 0)
    mixed = np.linalg.inv(np.diag(joined.sum(1))) @ joined @ nodes
    return np.tanh(mixed @ graph["kernel"] + graph["bias"])[:8]


def test_distillation_by_hand():
    # At temperature 2 the teacher says (3/4, 1/4) and the student (1/3, 2/3).
    student, teacher = 2 * np.log([[1.0, 2.0]]), 2 * np.log([[3.0, 1.0]])
    expected = 4 * (0.75 * np.log(3) + 0.25 * np.log(1.5))
    assert lwf.distillation_loss(student, teacher) == pytest.approx(expected, rel=1e-5)


def test_stability_by_hand():
    # One vertex only grows, and the other turns by a right angle.
    new, old = np.array([[2.0, 0], [0, 3]]), np.array([[1.0, 0], [5, 0]])
    assert aka.stability_loss(new, old) == pytest.approx((0 + 2) / 2)


@pytest.mark.parametrize("frozen_blocks", [0, 1])
def test_lwf_distils_the_last_model_through_every_old_head(frozen_blocks):
    stages, params = begin("lwf", replace(SETTINGS, encoder=Encoder(frozen_blocks=frozen_blocks)))
    previous = learned(stages(1), learned(stages(0), params))
    [stage] = stages(2)
    params = trained(stage, transformed(stage.before, previous))

    features, old_features = depths(params)[2], depths(previous)[2]
    old_logits = np.hstack(
        [neck(old_features) @ previous["old_heads"], head(previous["classifier"], old_features)]
    )
    expected = {
        "identity": smoothed_cross_entropy(head(params["classifier"], features)),
        "triplet": hard_triplet(features),
        "distillation": distillation(neck(features) @ params["old_heads"], old_logits),
    }
    assert old_logits.shape == (8, 4 + 4)
    assert loss_of(stage, params) == pytest.approx(
        expected | {"total": sum(expected.values())}, rel=1e-4
    )
    assert ("block_0" in params["teacher"]["encoder"]) == (frozen_blocks == 0)
    assert "teacher" not in previous


def test_lwf_is_plain_fine_tuning_on_the_first_task():
    def first_loss(name):
        stages, params = begin(name)
        [stage] = stages(0)
        return loss_of(stage, transformed(stage.before, params))

    assert first_loss("lwf") == pytest.approx(first_loss("sft"))


@pytest.mark.parametrize("index", [0, 1])
def test_aka_loss(index):
    stages, previous = begin("aka")
    previous = learned(stages(0), previous) if index else previous
    [stage] = stages(index)
    params = trained(stage, transformed(stage.before, previous))

    features = depths(params)[2]
    kept = jax.random.bernoulli(jax.random.key(1), 0.4, (8 + 64, 32))
    enriched = features + graph_convolution(params["graph"], features, kept)
    expected = {
        "identity": smoothed_cross_entropy(head(params["classifier"], features)),
        "plasticity": hard_triplet(enriched, lambda distances: np.log1p(np.exp(distances))),
    }
    if index:
        old_logits = head(previous["classifier"], depths(previous)[2])
        expected["distillation"] = distillation(neck(features) @ params["old_heads"], old_logits)
    expected["total"] = sum(expected.values())
    if index:
        new, old = params["graph"]["vertices"], previous["graph"]["vertices"]
        cosines = np.sum(new * old, 1) / np.linalg.norm(new, axis=1) / np.linalg.norm(old, axis=1)
        expected["stability"] = np.mean(2 - 2 * cosines)
        expected["total"] += 5e-4 * expected["stability"]
    assert expected["plasticity"] > 0
    assert loss_of(stage, params) == pytest.approx(expected, rel=2e-4)
    assert "teacher" not in transformed(stage.after, params)


def read_prompts(prompts):
    """Each whole sentence alone, with no shared prefix."""
    start, *words = CLIP.embed_phrase("A photo of a X X X X person.")
    read = jax.jit(TOWERS.text.apply)
    variables = {"params": CLIP.text_params()}
    sentences = (np.stack([*words[:4], *own, *words[8:]]) for own in prompts)
    return np.vstack([read(variables, start[None], sentence[None]) for sentence in sentences])


def test_clip_reid_prompt_loss():
    stages, params = begin("clip-reid")
    stage, _ = stages(0)
    params = transformed(stage.before, params)
    features = depths(params)[2]

    logits = features @ read_prompts(params["prompts"])[PEOPLE].T
    expected = sum(
        -np.mean([log_softmax(row)[own == PEOPLE] for row, own in zip(way, PEOPLE, strict=True)])
        for way in (logits, logits.T)
    )
    assert loss_of(stage, params, features)["total"] == pytest.approx(expected, rel=1e-4)
    assert list(stage.trains) == ["prompts"]


def test_clip_reid_encoder_loss():
    stages, params = begin("clip-reid")
    prompt_stage, stage = stages(0)
    prompted = learned([prompt_stage], params)
    started = transformed(stage.before, prompted)
    assert (head(started["pooled_classifier"], depths(started)[1]).argmax(1) == PEOPLE).all()
    params = trained(stage, started)

    penultimate, pooled, projected = depths(params)
    expected = {
        "identity": smoothed_cross_entropy(head(params["pooled_classifier"], pooled))
        + smoothed_cross_entropy(head(params["classifier"], projected)),
        "triplet": hard_triplet(penultimate) + hard_triplet(pooled) + hard_triplet(projected),
        "image_to_text": smoothed_cross_entropy(projected @ read_prompts(prompted["prompts"]).T),
    }
    total = 0.25 * expected["identity"] + expected["triplet"] + expected["image_to_text"]
    assert loss_of(stage, params) == pytest.approx(expected | {"total": total}, rel=1e-4)
    assert set(transformed(stage.after, params)) == {"encoder", "text"}


def contrast(features):
    unit = neck(features) / np.linalg.norm(neck(features), axis=1, keepdims=True)
    terms = []
    for anchor in range(8):
        others = [photo for photo in range(8) if photo != anchor]
        terms.append(-log_softmax(unit[others] @ unit[anchor] / 0.1)[others.index(anchor ^ 1)])
    return np.mean(terms)


@pytest.mark.parametrize("name", ["sft", "lwf", "aka", "clip-reid", "cmlreid"])
def test_any_method_takes_its_losses_in_the_new_sites_metric(name):
    settings = replace(
        SETTINGS, method=name, retention=Retention(whitened_loss=True, contrast=True)
    )
    method = build_method(settings, TOWERS)
    params, memory = jax.jit(lambda key: method.init(key, CLIP))(jax.random.key(0))
    params = {"encoder": CLIP.image_params(), **params}
    stages, (*earlier, plain) = method.stages(Task(0, (SiteSize(8, 4),))), depths(params)
    for transform in (transform for stage in stages for transform in stage.before):
        params, memory = jax.jit(transform.apply)(params, memory, batch_of(plain))
    _, (_, terms) = jax.jit(stages[-1].loss)(params, memory, batch_of(PIXELS))

    gaps = plain[::2] - plain[1::2]
    features = plain @ np.linalg.inv(sqrtm(np.eye(32) + 32 * gaps.T @ gaps / np.sum(gaps**2))).real
    identity, pairs = smoothed_cross_entropy(head(params["classifier"], features)), [features]
    if name == "clip-reid":
        identity += smoothed_cross_entropy(head(params["pooled_classifier"], earlier[1]))
        pairs += earlier
    assert terms["identity"] == pytest.approx(identity, rel=1e-3)
    if name != "aka":  # Its pair loss is on the graph's output.
        assert terms["triplet"] == pytest.approx(sum(map(contrast, pairs)), rel=1e-3)


def test_lwfs_teacher_answers_as_a_model_that_learned_in_a_whitened_metric_did():
    stages, params = begin("lwf", replace(SETTINGS, retention=Retention(whitened_loss=True)))
    (first,), (second,) = stages(0), stages(1)
    old = trained(first, transformed(first.before, params))
    features = depths(old)[2]
    teacher = transformed(second.before, transformed(first.after, old))["teacher"]
    expected = head(old["classifier"], features @ old["loss_metric"])
    np.testing.assert_allclose(neck(features) @ teacher["heads"], expected, atol=1e-3)
