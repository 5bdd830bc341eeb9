"""The participants' page. It holds photos, and nothing about runs, sites or people."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.pipeline.photos import decode_row
from cmlreid_jax.reporting.pages import data_uri, write_page

PAGE_NAME = "study.html"
ANSWERS_VERSION = 1
PHOTO_SIZE = (384, 192)


class Question(NamedTuple):
    site: Dataset
    query: int  # a row of the site's table, as are the candidates
    candidates: Sequence[int]


def write_study_page(path: Path, study: str, questions: Sequence[Question]) -> None:
    photos: list[str] = []
    numbers: dict[tuple[str, int], int] = {}

    def number(site: Dataset, row: int) -> int:
        """By first use: rows are often sorted by person."""
        if (site.name, row) not in numbers:
            numbers[site.name, row] = len(photos)
            photos.append(_anonymous(site, row))
        return numbers[site.name, row]

    lists = [[number(site, row) for row in (query, *rows)] for site, query, rows in questions]
    data = {"study": study, "version": ANSWERS_VERSION, "lists": lists, "photos": photos}
    write_page(path, "study.html", data=data)


def _anonymous(site: Dataset, row: int) -> str:
    """The pixels alone, at one size: a file's name or metadata may name its person."""
    encoded = io.BytesIO()
    Image.fromarray(decode_row(site, row, PHOTO_SIZE)).save(encoded, "JPEG", quality=88)
    return data_uri(encoded.getvalue(), "image/jpeg")
