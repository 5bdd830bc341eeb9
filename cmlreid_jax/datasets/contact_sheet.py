"""One picture of a few people from each split, to see at a glance that the labels are right."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cmlreid_jax.datasets.images import open_image, to_pixels
from cmlreid_jax.datasets.summary import split_rows
from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.errors import InputError
from cmlreid_jax.files import replacing

SHEET_SUFFIXES = (".png", ".jpg", ".jpeg")

_PEOPLE = 6
_COLUMNS = {"train": 6, "query": 2, "gallery": 6}
_HEIGHT, _WIDTH, _GAP, _CAPTION = 128, 64, 4, 22
_MARGIN = 24


def write_contact_sheet(dataset: Dataset, rows: np.ndarray, file: Path) -> None:
    """A line for each person: a training person, then a test person's queries and gallery.

    Shows only photos in `rows`. One that cannot be read is a grey tile.
    """
    splits = {split: np.intersect1d(part, rows) for split, part in split_rows(dataset).items()}
    splits = {split: part for split, part in splits.items() if len(part)}
    widths = [_COLUMNS[split] * (_WIDTH + _GAP) + _MARGIN for split in splits]
    lefts = _MARGIN + np.cumsum([0, *widths])
    line = _HEIGHT + _CAPTION + _GAP
    sheet = Image.new("RGB", (int(lefts[-1]), 2 * _MARGIN + _PEOPLE * line), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    people = dataset.labels.people
    for (split, part), left in zip(splits.items(), lefts.tolist(), strict=False):
        draw.text((left, 8), split.upper(), fill="black", font=font)
        chosen_from = splits.get("query", part) if split == "gallery" else part
        for index, person in enumerate(_spread(np.unique(people[chosen_from]), _PEOPLE)):
            top = _MARGIN + index * line + _CAPTION
            shown = _spread(part[people[part] == person], _COLUMNS[split])
            for column, row in enumerate(shown):
                sheet.paste(_tile(dataset, row), (left + column * (_WIDTH + _GAP), top))
            if shown:
                name = dataset.person_names[shown[0]][: 9 * _COLUMNS[split]]
                draw.text((left, top - 17), name, fill="black", font=font)
    with replacing(file) as scratch:
        sheet.save(scratch)


def _spread(values: np.ndarray, count: int) -> list[int]:
    """Up to `count` of `values`, evenly spaced."""
    return values[np.linspace(0, len(values) - 1, min(count, len(values)), dtype=int)].tolist()


def _tile(dataset: Dataset, row: int) -> Image.Image:
    try:
        image = open_image(dataset.read(row), dataset.paths[row])
    except InputError:
        return Image.new("RGB", (_WIDTH, _HEIGHT), "lightgrey")
    return Image.fromarray(to_pixels(image, (_HEIGHT, _WIDTH)))
