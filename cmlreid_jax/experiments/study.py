"""Makes the top-5 study of section 4.9: a blind page for the participants, and its key."""

import random
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmlreid_jax.datasets.checks import require_usable
from cmlreid_jax.datasets.load import load_datasets
from cmlreid_jax.datasets.summary import describe
from cmlreid_jax.datasets.table import STATES, Dataset
from cmlreid_jax.errors import InputError
from cmlreid_jax.experiments.ranked_lists import scorable_queries, top_matches
from cmlreid_jax.experiments.study_key import KEY_NAME, Entrant, Key, RankedList, write_key
from cmlreid_jax.files import replacing
from cmlreid_jax.reporting.study_page import PAGE_NAME, Question, write_study_page
from cmlreid_jax.runtime import cluster
from cmlreid_jax.serving.destination import require_writable
from cmlreid_jax.workdir.checkpoints import UNTRAINED
from cmlreid_jax.workdir.layout import Workdir

TOP = 5
MOST_LISTS = 2000  # hours of work for each participant
PUBLISHED_SITES = {"market1501", "ltcc", "prcc"}


class _Retrieval(NamedTuple):
    run: str
    site: Dataset
    query: int
    matches: list[int]


def make_study(
    runs: Sequence[str], folders: Sequence[Path], out: Path, *, queries: int, seed: int
) -> Key:
    """`queries` are drawn from the SC sites, and as many from the CC sites."""
    if queries < 1 or seed < 0:
        raise InputError("--queries must be at least 1, and --seed at least 0.")
    _require_vacant(out)
    entrants, sites = _entrants(runs), load_datasets(folders)
    drawn = sample_queries(sites, queries, seed)
    if (count := len(runs) * sum(map(len, drawn.values()))) > MOST_LISTS:
        raise InputError(
            f"Each participant would judge {count:,} lists, and the limit is {MOST_LISTS:,}. "
            "Give fewer runs, or lower --queries."
        )
    asked = [site for site in sites if site.name in drawn]
    for site in asked:
        require_usable(site, site.test)

    retrievals = [
        r for run in runs for site in asked for r in _retrieve(run, site, drawn[site.name])
    ]
    # Not from the seed: anyone could repeat that shuffle, and tell which run made each list.
    secret = random.SystemRandom()
    secret.shuffle(retrievals)
    questions = [
        Question(site, query, secret.sample(matches, len(matches)))
        for _, site, query, matches in retrievals
    ]
    published = are_published(sites)
    key = Key(uuid.uuid4().hex, seed, published, entrants, list(map(_key_entry, retrievals)))

    def write() -> None:
        with replacing(out / PAGE_NAME) as scratch:  # There is never a page without its key.
            write_study_page(scratch, key.study, questions)
            write_key(out, key)

    cluster.on_leader(write)
    return key


def are_published(sites: Sequence[Dataset]) -> bool:
    """Whether these are the data sets of the paper's study, whole."""
    return {site.name if describe(site)["official"] else None for site in sites} == PUBLISHED_SITES


def sample_queries(sites: Sequence[Dataset], count: int, seed: int) -> dict[str, list[int]]:
    """{site: rows}: `count` of each state's pooled scorable queries, or all if it has fewer."""
    drawn: dict[str, list[int]] = {}
    for number, state in enumerate(STATES):
        pool = sorted(
            (site.name, row)
            for site in sites
            if site.state == state
            for row in scorable_queries(site).tolist()
        )
        for index in np.random.default_rng([seed, number]).permutation(len(pool))[:count]:
            name, row = pool[index]
            drawn.setdefault(name, []).append(row)
    return drawn


def _retrieve(run: str, site: Dataset, queries: list[int]) -> Iterator[_Retrieval]:
    for query, matches in zip(queries, top_matches(run, site, queries, TOP), strict=True):
        yield _Retrieval(run, site, query, matches.tolist())


def _key_entry(retrieval: _Retrieval) -> RankedList:
    run, site, query, matches = retrieval
    holds_person = bool((site.labels.people[matches] == site.labels.people[query]).any())
    paths = [site.paths[row] for row in matches]
    return RankedList(run, site.name, site.state, site.paths[query], paths, holds_person)


def _require_vacant(out: Path) -> None:
    for name in (KEY_NAME, PAGE_NAME):
        require_writable(out / name)
        if (out / name).exists():
            raise InputError(
                f"{out} already holds {name}, and a study's answers mean nothing without the key "
                "that was made with its page. Use a new --out."
            )


def _entrants(runs: Sequence[str]) -> list[Entrant]:
    entrants: dict[object, Entrant] = {}
    for run in runs:
        identity = run if run == UNTRAINED else Path(run).resolve()
        if identity in entrants:
            raise InputError(f"The run {run} is given twice. Give each run once.")
        if run == UNTRAINED:
            entrants[identity] = Entrant(run, "untrained", None)
            continue
        workdir = Workdir(Path(run))
        method, finished = workdir.settings().method, workdir.finished_tasks()
        if not finished:
            raise InputError(f"{run} has no finished task yet. Let `cmlreid train` finish one.")
        entrants[identity] = Entrant(run, method, finished[-1])
    return list(entrants.values())
