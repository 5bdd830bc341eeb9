"""Batches of photos to pixels. No JAX.

Pillow holds the interpreter's lock for much of a small photo, so threads cannot keep an accelerator
fed. Large batches go to helper processes, which run this module. They are not multiprocessing's:
those would fork under JAX's threads, or import the user's script again.
"""

import atexit
import json
import socket
import subprocess
import sys
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np
from PIL import Image

from cmlreid_jax.datasets.images import open_image, read_file, to_pixels
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.errors import InputError

SMALLEST_HELPED_BATCH = 48  # above a CPU's batches, whose decoding is a small part of their time


class Encoded(NamedTuple):
    name: str
    content: bytes | None = None  # If None, `name` is the path to read it from.


Source = Encoded | Image.Image


def dataset_photo(dataset: Dataset, row: int) -> Encoded:
    if dataset.file:
        return Encoded(str(dataset.file(row)))
    return Encoded(f"{dataset.name}: {dataset.paths[row]}", dataset.read(int(row)))


def decode_photo(source: Source, size: tuple[int, int]) -> np.ndarray:
    if isinstance(source, Encoded):
        name, content = source
        source = open_image(read_file(Path(name)) if content is None else content, name)
    return to_pixels(source, size)


def decode_photos(sources: Sequence[Source], size: tuple[int, int]) -> np.ndarray:
    """uint8 (photos, height, width, 3). Threads may call it at once, and each gets a helper."""
    pixels = np.empty((len(sources), *size, 3), np.uint8)
    encoded = [source for source in sources if isinstance(source, Encoded)]
    if len(encoded) == len(sources) >= SMALLEST_HELPED_BATCH and _helped(encoded, pixels):
        return pixels
    # This also raises the error of a photo that a helper could not decode.
    for slot, source in enumerate(sources):
        pixels[slot] = decode_photo(source, size)
    return pixels


class _Helper:
    """A process that ends when its socket closes, so it never outlives this one."""

    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, the Ctrl-C that asks a run to save does not reach it.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                start_new_session=True,
            )
        atexit.register(self.close)

    def fill(self, photos: Sequence[Encoded], pixels: np.ndarray) -> bool:
        folder = Path.cwd()
        listed = [
            (str(folder / name), None) if content is None else (name, b64encode(content).decode())
            for name, content in photos
        ]
        self.socket.sendall(json.dumps([pixels.shape[1:3], listed]).encode() + b"\n")
        return self.socket.recv_into(pixels.reshape(-1).data, 0, socket.MSG_WAITALL) == pixels.size

    def close(self) -> None:
        atexit.unregister(self.close)
        self.socket.close()
        self.process.kill()
        self.process.wait()


_idle: SimpleQueue[_Helper] = SimpleQueue()


def _helped(photos: Sequence[Encoded], pixels: np.ndarray) -> bool:
    try:
        helper = _idle.get_nowait()
    except Empty:
        helper = _Helper()
    with suppress(OSError):  # A scheduler's signal goes to every process of a job.
        if helper.fill(photos, pixels):
            _idle.put(helper)
            return True
    helper.close()
    return False


def _serve() -> None:
    with socket.socket(fileno=0) as parent, suppress(InputError, OSError, json.JSONDecodeError):
        for line in parent.makefile("rb"):
            size, listed = json.loads(line)
            photos = (
                Encoded(name, None if text is None else b64decode(text)) for name, text in listed
            )
            parent.sendall(b"".join(decode_photo(photo, tuple(size)).tobytes() for photo in photos))


if __name__ == "__main__":
    _serve()
