"""Made-up photos of Market-1501's size, 128 x 64, and sites of them."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.workload import SiteShape
from cmlreid_jax.datasets.images import to_pixels
from cmlreid_jax.datasets.listing import Photo
from cmlreid_jax.datasets.manifest import MANIFEST, write_manifest

CAMERAS = 6


def draw(person: int, number: int) -> Image.Image:
    """A person's own patches of colour, with each photo's changes and grain."""
    random = np.random.default_rng([person, number])
    patches = np.random.default_rng(person).uniform(0, 255, (4, 2, 3)).repeat(2, 0).repeat(2, 1)
    coarse = (patches + random.normal(0, 25, patches.shape)).clip(8, 247).astype(np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((64, 128), Image.Resampling.BILINEAR))
    return Image.fromarray(smooth - 8 + random.integers(0, 17, smooth.shape, np.uint8))


def pixels_of(people: np.ndarray, numbers: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    pairs = zip(people.tolist(), numbers.tolist(), strict=True)
    return np.stack([to_pixels(draw(person, number), size) for person, number in pairs])


def write_site(folder: Path, shape: SiteShape) -> None:
    """As many other people are tested as are trained on."""
    photos: list[Photo] = []
    for split in ("train", "query", "gallery"):
        (folder / split).mkdir(parents=True)
        for number in range(getattr(shape, split)):
            turn, person = divmod(number, shape.people)
            person += 0 if split == "train" else shape.people
            path = f"{split}/{len(photos):06}.jpg"
            photos.append(Photo(path, str(person), str(turn % CAMERAS), split=split))
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write_photo, [folder] * len(photos), photos, chunksize=256))
    write_manifest(folder / MANIFEST, photos)


def _write_photo(folder: Path, photo: Photo) -> None:
    path = folder / photo.path
    draw(int(photo.person), int(path.stem)).save(path)
