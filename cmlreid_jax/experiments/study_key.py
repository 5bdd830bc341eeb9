"""A study's key: which run made each list, and whether it holds the query's person. No JAX."""

from dataclasses import asdict, dataclass
from pathlib import Path

from cmlreid_jax.errors import InputError
from cmlreid_jax.files import read_document, write_document

KEY_NAME = "key.json"
KEY_VERSION = 1


@dataclass(frozen=True)
class Entrant:
    run: str  # as it was given
    method: str
    task: int | None


@dataclass(frozen=True)
class RankedList:
    run: str
    site: str
    state: str
    query: str  # a photo's path within its site
    matches: list[str]  # the closest first
    holds_person: bool


@dataclass(frozen=True)
class Key:
    study: str  # random; the page and its answer files carry it too
    seed: int
    on_published_data: bool
    runs: list[Entrant]
    lists: list[RankedList]  # in the order of the page's source, and of every answer file

    def queries(self, state: str) -> int:
        return sum(ranked.state == state for ranked in self.lists) // len(self.runs)


def write_key(folder: Path, key: Key) -> None:
    write_document(folder / KEY_NAME, asdict(key), KEY_VERSION)


def read_key(folder: Path) -> Key:
    path = folder / KEY_NAME
    if not path.is_file():
        raise InputError(
            f"{folder} has no {KEY_NAME}. Give first the folder that `cmlreid study make` wrote."
        )
    fields = read_document(path, KEY_VERSION)
    try:
        runs = [Entrant(**run) for run in fields.pop("runs")]
        lists = [RankedList(**ranked) for ranked in fields.pop("lists")]
        return Key(**fields, runs=runs, lists=lists)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not a study's key ({error!r}). Restore it.") from error
