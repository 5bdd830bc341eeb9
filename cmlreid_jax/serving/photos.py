"""Photos as callers hold them (files, bytes, Pillow images, arrays) become pixels. No JAX."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from cmlreid_jax.datasets.images import open_image, read_file, to_pixels
from cmlreid_jax.errors import InputError

Photo = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Photos = Photo | Iterable[Photo]
_KINDS = (str, os.PathLike, bytes, Image.Image, np.ndarray)


def checked(photos: Photos) -> list[Photo]:
    """One photo or many as a list, whose images and arrays `pixels_of` can use from any thread."""
    is_batch = isinstance(photos, np.ndarray) and photos.ndim == 4
    is_one = isinstance(photos, _KINDS) or not isinstance(photos, Iterable)
    listed: list[Photo] = [photos] if is_one and not is_batch else list(photos)  # type: ignore
    for number, photo in enumerate(listed):
        if fault := _fault(photo):
            raise InputError(f"Photo {number} {fault}")
    return listed


def pixels_of(photo: Photo, number: int, size: tuple[int, int]) -> np.ndarray:
    if isinstance(photo, np.ndarray):
        photo = Image.fromarray(photo)
    elif isinstance(photo, bytes):
        photo = open_image(photo, f"Photo {number}")
    elif not isinstance(photo, Image.Image):
        photo = open_image(read_file(Path(photo)), os.fspath(photo))
    return to_pixels(photo, size)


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
