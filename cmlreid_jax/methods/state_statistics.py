"""Where each clothing state lies in feature space, remembered without photos.

A task shows one state, so a classifier trained on its photos would always answer with the last
task's. The state classifiers learn from draws of these statistics instead.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from cmlreid_jax.methods.stage import Memory

DRAWS_PER_STATE = 32
# In standard deviations. A boundary half-way along leaves 96% of the present state on its side.
WIDEST_GAP = 3.5


def empty(width: int) -> Memory:
    return {
        "means": jnp.zeros((2, width)),
        "sites": jnp.zeros(2),
        # One variance for both states, or a classifier would tell them by their age.
        "variance": jnp.ones(width),
        "task_mean": jnp.zeros(width),
    }


def state_means(values: jax.Array, states: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each state's mean of (photos, width) `values`, and whether the state is present."""
    members = jax.nn.one_hot(states, 2).T
    counts = members.sum(1)
    return members @ values / jnp.maximum(counts, 1)[:, None], counts > 0


def add_site(statistics: Memory, features: jax.Array, states: jax.Array) -> Memory:
    """Folds a new site into its state's mean, in which every site weighs the same."""
    site_means, present = state_means(features, states)
    sites = statistics["sites"] + present
    share = (present / jnp.maximum(sites, 1))[:, None]
    return {
        "means": statistics["means"] + share * (site_means - statistics["means"]),
        "sites": sites,
        "variance": features.var(0),
        "task_mean": features.mean(0),
    }


def follow_drift(statistics: Memory, features: jax.Array, momentum: float) -> Memory:
    """Moves both means as the present task's mean moves: the absent state has no other witness."""
    drift = momentum * (features.mean(0) - statistics["task_mean"])
    return {
        **statistics,
        "means": statistics["means"] + drift,
        "variance": (1 - momentum) * statistics["variance"] + momentum * features.var(0),
        "task_mean": statistics["task_mean"] + drift,
    }


def limit_gap(statistics: Memory, features: jax.Array) -> Memory:
    """Draws the means toward the present site's `features`, until they are `WIDEST_GAP` apart.

    Training brings the sites together by an amount that one site cannot show. So the direction
    from one state to the other is kept, and its length is not trusted.
    """
    offset = statistics["means"][1] - statistics["means"][0]
    direction = offset / (statistics["variance"] + 1e-6)
    widest, gap = WIDEST_GAP * (features @ direction).std(), offset @ direction
    kept = jnp.where(statistics["sites"].all() & (gap > widest), widest / gap, 1)
    centre = features.mean(0)
    return {**statistics, "means": centre + kept * (statistics["means"] - centre)}


def standardise(statistics: Memory, features: jax.Array) -> jax.Array:
    """Centres between the seen states, so that what a classifier learned survives drift."""
    seen = statistics["sites"] > 0
    centre = seen @ statistics["means"] / jnp.maximum(seen.sum(), 1)
    return (features - centre) * jax.lax.rsqrt(statistics["variance"] + 1e-6)


def state_loss(
    statistics: Memory, key: jax.Array, classifier: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """Cross-entropy of `classifier`, from f_v to two logits, on equal draws of the seen states."""
    states = jnp.repeat(jnp.arange(2), DRAWS_PER_STATE)
    means = statistics["means"][states]
    draws = means + jnp.sqrt(statistics["variance"]) * jax.random.normal(key, means.shape)
    errors = optax.softmax_cross_entropy_with_integer_labels(classifier(draws), states)
    return errors.mean(where=statistics["sites"][states] > 0)
