"""Photos as callers hold them (files, bytes, Pillow images, arrays) are checked. No JAX."""

import os
from collections.abc import Iterable

import numpy as np
from PIL import Image

from cmlreid_jax.errors import InputError
from cmlreid_jax.pipeline.decoding import Encoded, Source

Photo = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Photos = Photo | Iterable[Photo]
_KINDS = (str, os.PathLike, bytes, Image.Image, np.ndarray)


def checked(photos: Photos) -> list[Photo]:
    """One photo or many as a list, whose images and arrays can be used from any thread."""
    is_batch = isinstance(photos, np.ndarray) and photos.ndim == 4
    is_one = isinstance(photos, _KINDS) or not isinstance(photos, Iterable)
    listed: list[Photo] = [photos] if is_one and not is_batch else list(photos)  # type: ignore
    for number, photo in enumerate(listed):
        if fault := _fault(photo):
            raise InputError(f"Photo {number} {fault}")
    return listed


def source_of(photo: Photo, number: int) -> Source:
    if isinstance(photo, np.ndarray):
        return Image.fromarray(photo)
    if isinstance(photo, bytes):
        return Encoded(f"Photo {number}", photo)
    return photo if isinstance(photo, Image.Image) else Encoded(os.fspath(photo))


def _fault(photo: object) -> str | None:
    if not isinstance(photo, _KINDS):
        return (
            f"is of type {type(photo).__name__}. Give a path, a file's bytes, a Pillow image or "
            "a NumPy array."
        )
    if isinstance(photo, np.ndarray):
        if photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3 or not photo.size:
            return (
                f"is a {photo.dtype} array of shape {photo.shape}. Give uint8 RGB in 0..255, of "
                "shape (height, width, 3), with at least one pixel."
            )
    elif isinstance(photo, Image.Image):
        if 0 in photo.size or photo.mode in ("I", "F"):
            return (
                f"is a {photo.width} x {photo.height} image of mode {photo.mode}. Give one with "
                "8-bit or 16-bit samples and at least one pixel."
            )
        try:
            photo.load()  # Pillow reads lazily, and two threads must not read one file.
        except (OSError, ValueError) as error:
            return f"cannot be decoded: {error}. Replace or remove it."
    return None
