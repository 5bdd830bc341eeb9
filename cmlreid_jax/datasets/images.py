"""The one definition of which files are photos, and how a photo becomes the encoder's pixels."""

import io
import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cmlreid_jax.errors import InputError

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
# Pillow goes by content, and some of its other readers start outside programs.
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 512_000_000

_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def walk_files(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every file below `folder` that is not hidden, in no order. Follows links, but not loops."""
    real = folder.resolve()
    if real in _above:
        return
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_dir():
                    for inner in walk_files(real / entry.name, (*_above, real)):
                        yield f"{entry.name}/{inner}"
                else:
                    yield entry.name
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path.") from error


def list_images(folder: Path) -> list[str]:
    """The photos below `folder`, sorted, as relative paths with forward slashes."""
    return sorted(filter(is_image, walk_files(folder)))


def read_file(path: Path) -> bytes:
    """A photo's encoded bytes, or an `InputError` that names it."""
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
            return path.read_bytes()
        reason = f"it is not a plain file of at most {MAX_FILE_BYTES:,} bytes"
    except OSError as error:
        reason = str(error.strerror)
    raise InputError(f"{path} cannot be read: {reason}. Restore it, or correct its path.")


def open_image(encoded: bytes, name: str, *, thumbnail: bool = False) -> Image.Image:
    """Decodes a whole file and turns it upright, or raises an `InputError` that names it.

    With `thumbnail`, a JPEG comes out an eighth of the size: quicker, and damage shows as well.
    """
    try:
        image: Image.Image = Image.open(io.BytesIO(encoded), formats=IMAGE_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
        if image.mode in ("I", "F"):
            raise ValueError("its samples are not 8-bit or 16-bit unsigned integers")
        if thumbnail:
            image.draft("L", (1, 1))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return image
    except UnidentifiedImageError:
        reason = f"it is none of {', '.join(IMAGE_FORMATS)}" if encoded else "it is empty"
    except Image.DecompressionBombError:
        reason = f"it is over {MAX_PIXELS:,} pixels"
    except _DAMAGE as error:
        reason = str(error)
    raise InputError(f"{name} is not a usable image: {reason}. Replace or remove it.")


def to_pixels(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Upright RGB uint8 of `size` (height, width), by Pillow's bicubic filter."""
    # Each step copies the picture, so those that would change nothing are left out.
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip at 255, not scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize(size[::-1], Image.Resampling.BICUBIC))
