"""The one definition of how a photo becomes the encoder's pixels."""

import io

import numpy as np
from PIL import Image, ImageOps

from cmlreid_jax.errors import InputError

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
MAX_PIXELS = 64_000_000


def open_image(encoded: bytes, name: str) -> Image.Image:
    """Decodes a whole file, or raises an `InputError` that names it."""
    try:
        image = Image.open(io.BytesIO(encoded))
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
        image.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} is not a usable image: {error}. Replace or remove it.") from error
    return image


def to_pixels(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Upright RGB uint8 of `size` (height, width), by Pillow's bicubic filter."""
    upright = ImageOps.exif_transpose(image).convert("RGB")
    return np.asarray(upright.resize(size[::-1], Image.Resampling.BICUBIC))
