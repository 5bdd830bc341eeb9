"""Reads and writes `manifest.csv`."""

import csv
import difflib
import io
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from cmlreid_jax.datasets.listing import SPLITS, Photo, some_of
from cmlreid_jax.errors import InputError
from cmlreid_jax.files import FORMULA_STARTS, spreadsheet_text, write_text

MANIFEST = "manifest.csv"
MAX_MANIFEST_BYTES = 500_000_000

_COLUMNS = Photo._fields
_LINES_BEFORE_HEADER = 50
_UNKNOWN = {"n/a", "#n/a", "na", "nan", "none", "null", "unknown", "-", "?"}
_OTHER_NAMES = {
    "camera": r"camera.*|cam(no|name|number)",
    "outfit": r"outfit.*|cloth(es|ing)?(no|name|number|label)?",
    "split": r"split.*|(sub)?set|partition",
}


def read_manifest(file: Path) -> tuple[list[Photo], list[str]]:
    """The rows, sorted so that their order in the file does not matter, and remarks on them."""
    rows = _rows(file)
    _, header = next(rows)
    columns = [_column_name(cell) for cell in header]
    remarks = _check_header(file, header, columns)
    places = [columns.index(name) if name in columns else None for name in _COLUMNS]
    inside = f"{Path(os.path.abspath(file)).parent.as_posix()}/"  # noqa: PTH100 (keeps links)

    first_line: dict[Photo, int] = {}
    repeats = []
    for line, cells in rows:
        if cells == header:  # two manifests joined end to end
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header. Put quotes around a cell")
            cells += [""] * (len(header) - len(cells))
            photo = _photo(inside, *("" if place is None else cells[place] for place in places))
        except ValueError as error:
            raise InputError(f"{file}, line {line}: {error}.") from error
        if first_line.setdefault(photo, line) != line:
            repeats.append(str(line))
    if not first_line:
        raise InputError(f"{file} lists no photos. Add a row for each, below the header.")
    _check_rows_agree(file, first_line)
    if repeats:
        remarks.append(f"Rows that repeat an earlier one count once: line {some_of(repeats)}.")
    photos = sorted(first_line)
    people = sorted({photo.person for photo in photos})
    if unnamed := [person for person in people if person.lower() in (*_UNKNOWN, "-1")]:
        remarks.append(
            f"Each of these labels counts as one person: {some_of(unnamed)}. If it means that "
            "the person is not known, remove those rows."
        )
    return photos, remarks + _lookalikes(photos)


def write_manifest(file: Path, photos: Sequence[Photo]) -> None:
    """Writes the columns that are in use. Paths are written as they are given."""
    used = [name for name in _COLUMNS if any(getattr(photo, name) for photo in photos)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(used)
    for photo in photos:
        writer.writerow(spreadsheet_text(getattr(photo, name)) for name in used)
    write_text(file, "\ufeff" + text.getvalue())  # without the mark, Excel garbles accents


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """The header and the rows below it that are not empty, each with its line number."""
    try:
        if file.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(f"{file} is over {MAX_MANIFEST_BYTES:,} bytes. Divide the site.")
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    lines = text.split("\n")
    start, delimiter = _find_header(file, lines)
    reader = csv.reader(
        (f"{line}\n" for line in islice(lines, start, None)),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    line = start + 1
    try:
        for cells in reader:
            cells = [_cell_text(cell) for cell in cells]
            if any(cells):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}. Is a quote left open?") from error


def _cell_text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _find_header(file: Path, lines: Sequence[str]) -> tuple[int, str]:
    for index, line in enumerate(lines[:_LINES_BEFORE_HEADER]):
        for delimiter in ",;\t|":
            if {"path", "person"} <= {_column_name(cell) for cell in line.split(delimiter)}:
                return index, delimiter
    raise InputError(
        f"{file} has no header row with the columns path and person; it starts "
        f"{lines[0][:80]!r}. Its first line should be like: {','.join(_COLUMNS)}"
    )


def _column_name(cell: str) -> str:
    """`Person ID` and `person_id` are both `person`."""
    return re.sub(r"[\W_]", "", cell.casefold()).removesuffix("id")


def _check_header(file: Path, header: Sequence[str], columns: Sequence[str]) -> list[str]:
    for name in _COLUMNS:
        if columns.count(name) > 1:
            raise InputError(f"{file} has more than one {name} column. Keep one.")
    others = {
        cell: column
        for cell, column in zip(header, columns, strict=True)
        if cell and column not in _COLUMNS
    }
    # To ignore a misspelt column would change the scores without a word.
    for name in sorted(set(_COLUMNS) - set(columns)):
        for cell, column in others.items():
            shortened = len(column) >= 3 and name.startswith(column)
            renamed = re.fullmatch(_OTHER_NAMES[name], column)
            if shortened or renamed or difflib.get_close_matches(column, [name], cutoff=0.75):
                raise InputError(
                    f"{file} has a column {cell!r} and none called {name!r}. "
                    f"Rename it to {name}, or remove it."
                )
    return [f"These columns are not used: {some_of(others)}."] if others else []


def _photo(inside: str, path: str, person: str, camera: str, outfit: str, split: str) -> Photo:
    if not path or not person:
        raise ValueError(f"the {'person' if path else 'path'} is empty. Fill it in")
    if re.search("[\n\0]", path + person + camera + outfit + split):
        raise ValueError("a cell holds a line break or a null. Is a quote left open? Close it")
    if split.lower() not in (*SPLITS, ""):
        raise ValueError(f"the split is {split!r}. Use one of {', '.join(SPLITS)}")
    person, camera, outfit = (
        unicodedata.normalize("NFKC", cell) for cell in (person, camera.lower(), outfit.lower())
    )
    camera, outfit = ("" if cell in _UNKNOWN else cell for cell in (camera, outfit))
    path = posixpath.normpath(path.replace("\\", "/")).removeprefix(inside)
    return Photo(path, person, camera, outfit, split.lower())


def _check_rows_agree(file: Path, lines: dict[Photo, int]) -> None:
    has_splits = any(photo.split for photo in lines)
    has_outfits = {photo.person for photo in lines if photo.outfit}
    by_path: dict[str, Photo] = {}
    for photo, line in lines.items():
        earlier = by_path.setdefault(photo.path, photo)
        if earlier._replace(split=photo.split) != photo:
            fault = f"{photo.path} has other labels on line {lines[earlier]}. Keep one row"
        elif has_splits and not photo.split:
            fault = "the split is empty. Fill it in, or remove the column to have a split made"
        elif photo.person in has_outfits and not photo.outfit:
            fault = f"the outfit is unknown, but other rows of {photo.person} have one. Fill it in"
        else:
            continue
        raise InputError(f"{file}, line {line}: {fault}.")


def _lookalikes(photos: Sequence[Photo]) -> list[str]:
    """Labels are text, so 007 and 7 differ; but a spreadsheet makes the one from the other."""
    remarks = []
    for column in ("person", "camera", "outfit"):
        spellings = defaultdict(list)
        for label in sorted({getattr(photo, column) for photo in photos} - {""}):
            spellings[label.casefold().removesuffix(".0").lstrip("0")].append(label)
        if alike := [" / ".join(labels) for labels in spellings.values() if len(labels) > 1]:
            remarks.append(
                f"These {column} labels look alike but count as different: {some_of(alike)}."
            )
    return remarks
