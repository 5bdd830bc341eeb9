"""A data set's top folder, as users leave it: any case, and stray files among the photos."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from cmlreid_jax.datasets.images import is_hidden, is_image, walk_files
from cmlreid_jax.datasets.listing import some_of
from cmlreid_jax.errors import InputError

_SAMPLE_SIZE = 25


class Folder:
    """Finds inner paths whatever their case, and keeps a record of the files that it passes over.

    A `pattern` is a regular expression for a photo's path below an inner folder, less its suffix.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.strays: list[str] = []
        self.misnamed: list[str] = []

    @property
    def name(self) -> str:
        return Path(os.path.abspath(self.path)).name  # noqa: PTH100 (a link keeps its own name)

    @cached_property
    def entries(self) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.path) as entries:
                visible = [entry for entry in entries if not is_hidden(entry.name)]
        except OSError as error:
            raise InputError(f"Cannot list {self.path}: {error.strerror}.") from error
        return sorted(visible, key=lambda entry: entry.name)

    @cached_property
    def subfolders(self) -> list["Folder"]:
        return [Folder(Path(entry)) for entry in self.entries if entry.is_dir()]

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {entry.name.lower(): entry.name for entry in self.entries}

    def find(self, inner: str) -> str | None:
        """`inner` as it is spelt on disk, if it is there."""
        first, _, rest = inner.partition("/")
        found = self._spellings.get(first.lower())
        if found is None or not rest:
            return found
        below = Folder(self.path / found).find(rest) if (self.path / found).is_dir() else None
        return below and f"{found}/{below}"

    def require(self, *inners: str) -> list[str]:
        """Each of `inners` as it is spelt on disk. Without one, the download is incomplete."""
        found = [self.find(inner) for inner in inners]
        if None in found:
            raise InputError(
                f"{self.path / inners[found.index(None)]} is missing. "
                "Unpack the whole of the official release."
            )
        return [spelling for spelling in found if spelling]

    def holds(self, inner: str, pattern: str) -> bool:
        """Whether most of a sample of the photos in `inner` fit `pattern`."""
        _, files = self._files(inner)
        sample = list(islice(filter(is_image, files), _SAMPLE_SIZE))
        fits = _whole_name(pattern).fullmatch
        return 2 * sum(bool(fits(name)) for name in sample) > len(sample)

    def count(self, inner: str) -> int:
        return sum(map(is_image, self._files(inner)[1]))

    def parse(self, inner: str, pattern: str) -> Iterator[tuple[str, dict[str, str]]]:
        """Each photo in `inner`, sorted: its path from the top, and `pattern`'s named groups."""
        prefix, files = self._files(inner)
        fits = _whole_name(pattern).fullmatch
        for name in sorted(files):
            if match := fits(name) if is_image(name) else None:
                yield prefix + name, match.groupdict()
            elif is_image(name) and "/" in prefix + name:
                self.misnamed.append(prefix + name)
            else:
                self.strays.append(prefix + name)

    @property
    def faults(self) -> list[str]:
        return [
            f"{self.path / path} is not named or placed like the other photos. "
            "Rename, move or remove it."
            for path in self.misnamed
        ]

    @property
    def remarks(self) -> list[str]:
        if not self.strays:
            return []
        return [f"Stray files are skipped ({len(self.strays):,}): {some_of(self.strays)}."]

    def _files(self, inner: str) -> tuple[str, Iterator[str]]:
        if not inner:
            return "", walk_files(self.path)
        found = self.find(inner)
        if found is None or not (self.path / found).is_dir():
            return "", iter(())
        return f"{found}/", walk_files(self.path / found)


def _whole_name(pattern: str) -> re.Pattern[str]:
    # Some of Market-1501's names end in .jpg.jpg.
    return re.compile(rf"(?:{pattern})(?:\.jpg)?\.\w+", re.IGNORECASE)
