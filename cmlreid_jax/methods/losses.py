"""The losses that several methods share. All work in float32 on the global batch."""

import jax
import jax.numpy as jnp
import optax

from cmlreid_jax.clip.image_tower import unit_length

NECK_EPSILON = 1e-5
CONTRAST_TEMPERATURE = 0.1
MASKED = -1e9  # a finite stand-in for minus infinity, so that an empty row has no NaN


def cosines(rows: jax.Array, columns: jax.Array) -> jax.Array:
    return unit_length(rows) @ unit_length(columns).T


def deviations(features: jax.Array) -> jax.Array:
    """What the neck divides by."""
    return jnp.sqrt(features.var(0) + NECK_EPSILON)


def batch_norm(features: jax.Array) -> jax.Array:
    """The neck runs only in training, so it keeps no running statistics."""
    return (features - features.mean(0)) * jax.lax.rsqrt(features.var(0) + NECK_EPSILON)


def identity_loss(logits: jax.Array, people: jax.Array, smoothing: float) -> jax.Array:
    """L_id: the cross-entropy of (photos, classes) logits, with label smoothing."""
    targets = optax.smooth_labels(jax.nn.one_hot(people, logits.shape[-1]), smoothing)
    return optax.softmax_cross_entropy(logits, targets).mean()


def euclidean_distances(features: jax.Array) -> jax.Array:
    centred = features - features.mean(0)  # CLIP's large common mean would cancel badly below.
    lengths = jnp.sum(centred**2, -1)
    squared = lengths[:, None] + lengths - 2 * centred @ centred.T
    return jnp.sqrt(jnp.maximum(squared, 1e-12))  # The root's gradient at zero is NaN.


def triplet_loss(distances: jax.Array, people: jax.Array, margin: float) -> jax.Array:
    """L_triplet, batch-hard, from (photos, photos) distances. No negative, no loss."""
    same = people[:, None] == people
    farthest_positive = jnp.where(same, distances, 0).max(1)
    nearest_negative = jnp.where(same, -MASKED, distances).min(1)
    return jax.nn.relu(farthest_positive - nearest_negative + margin).mean()


def contrastive_loss(logits: jax.Array, positive: jax.Array, counted: jax.Array) -> jax.Array:
    """Supervised contrastive loss, rows to columns plus columns to rows.

    `positive` and `counted` are symmetric masks. A pair that is not counted is left out of the
    softmax too, and an anchor with no positive adds zero.
    """
    positive &= counted
    weights = positive / jnp.maximum(positive.sum(1, keepdims=True), 1)

    def one_way(logits: jax.Array) -> jax.Array:
        return -(weights * jax.nn.log_softmax(jnp.where(counted, logits, MASKED))).sum(1).mean()

    return one_way(logits) + one_way(logits.T)


def photo_contrast(features: jax.Array, people: jax.Array) -> jax.Array:
    """Each photo picks its person's other photos out of the batch, by cosine after the neck.

    Unlike the batch-hard triplet, it gains nothing by drawing all the features together.
    """
    standardised = batch_norm(features)
    logits = cosines(standardised, standardised) / CONTRAST_TEMPERATURE
    others = ~jnp.eye(len(people), dtype=bool)
    return contrastive_loss(logits, people[:, None] == people, others) / 2
