"""Flip, pad-and-crop and random erasing, on the device."""

import jax
import jax.numpy as jnp

from cmlreid_jax.clip.architecture import PIXEL_MEAN, PIXEL_STD
from cmlreid_jax.config.settings import Augmentation

REFERENCE_HEIGHT = 256  # `padding` is in pixels of an image this tall
ERASED_AREA = (0.02, 1 / 3)
ERASED_ASPECT = (0.3, 1 / 0.3)


def augment(key: jax.Array, pixels: jax.Array, settings: Augmentation) -> jax.Array:
    """uint8 (batch, height, width, 3) to float32 in the same range. Each row has its own key."""

    def one(key: jax.Array, image: jax.Array) -> jax.Array:
        flip_key, shift_key, erase_key = jax.random.split(key, 3)
        image = jnp.where(jax.random.bernoulli(flip_key, settings.flip), image[:, ::-1], image)
        image = _shift(shift_key, image, round(settings.padding * len(image) / REFERENCE_HEIGHT))
        return _erase(erase_key, image.astype(jnp.float32), settings.erasing)

    return jax.vmap(one)(jax.random.split(key, len(pixels)), pixels)


def _shift(key: jax.Array, image: jax.Array, padding: int) -> jax.Array:
    padded = jnp.pad(image, ((padding, padding), (padding, padding), (0, 0)))
    top, left = jax.random.randint(key, (2,), 0, 2 * padding + 1)
    return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)


def _erase(key: jax.Array, image: jax.Array, probability: float) -> jax.Array:
    """Fills one rectangle with noise that is standard normal after CLIP's normalisation."""
    box_key, noise_key = jax.random.split(key)
    chance, area, aspect, down, across = jax.random.uniform(box_key, (5,))
    height, width, _ = image.shape
    area = height * width * (ERASED_AREA[0] + area * (ERASED_AREA[1] - ERASED_AREA[0]))
    aspect = ERASED_ASPECT[0] * (ERASED_ASPECT[1] / ERASED_ASPECT[0]) ** aspect

    def span(length: int, extent: jax.Array, place: jax.Array) -> jax.Array:
        extent = jnp.minimum(jnp.round(extent), length - 1)
        offset = jnp.arange(length) - jnp.floor(place * (length - extent + 1))
        return (offset >= 0) & (offset < extent)

    rows = span(height, jnp.sqrt(area * aspect), down) & (chance < probability)
    inside = rows[:, None] & span(width, jnp.sqrt(area / aspect), across)
    noise = jax.random.normal(noise_key, image.shape) * jnp.array(PIXEL_STD) + jnp.array(PIXEL_MEAN)
    return jnp.where(inside[..., None], 255 * noise, image)
