"""The participants' page. It holds photos, and nothing about runs, sites or people."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.reporting.pages import write_page
from cmlreid_jax.reporting.photos import photo_uri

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
            photos.append(photo_uri(site, row, PHOTO_SIZE))
        return numbers[site.name, row]

    lists = [[number(site, row) for row in (query, *rows)] for site, query, rows in questions]
    data = {"study": study, "version": ANSWERS_VERSION, "lists": lists, "photos": photos}
    write_page(path, "study.html", data=data)
