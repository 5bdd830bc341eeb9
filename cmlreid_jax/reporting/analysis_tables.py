"""Figures 3 and 4 and Tables 4 and 5 as numbers, from the analyses of one run or of several."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from cmlreid_jax.datasets.table import STATES
from cmlreid_jax.reporting.tables import Cell, Column, Row, Table, dig, stat

Analyses = Sequence[Mapping[str, Any]]

CLASSIFIERS = {"context_encoder": "Context encoder", "state_classifier": "State classifier"}
SOURCES = {"SC": "SC sites", "CC": "CC sites", "ambiguous": "Ambiguous"}
SPACES = {"f_proj": "Projected", "f_v": "Embedding"}
_AMBIGUOUS = "Ambiguous photos show people of a CC site who are seen in one outfit only."


def analysis_tables(runs: Analyses) -> list[Table]:
    return [
        _state_accuracy(runs),
        _by_source(
            runs, "concept_similarity", "figure-4", "Similarity of prompts to concepts", "concept"
        ),
        _by_source(runs, "projection_weights", "table-4", "Projection weights", "head"),
        _distances(runs),
    ]


def _cell(runs: Analyses, *keys: str) -> Cell:
    return stat(dig(run, *keys) for run in runs)


def _state_accuracy(runs: Analyses) -> Table:
    def row(key: str, label: str) -> Row:
        by_run = ([dig(run, "state_accuracy", key, state) for state in STATES] for run in runs)
        average = stat(fmean(pair) for pair in by_run if None not in pair)
        return Row(label, [*(_cell(runs, "state_accuracy", key, s) for s in STATES), average])

    return Table(
        "figure-3",
        "Clothing-state accuracy (%)",
        "Classifier",
        [Column(name) for name in (*STATES, "Average")],
        [row(key, label) for key, label in CLASSIFIERS.items()],
        ["A held-out photo's true state is its site's."],
    )


def _by_source(runs: Analyses, reading: str, name: str, title: str, noun: str) -> Table:
    rows = [
        Row(label, [_cell(runs, reading, source, state) for state in STATES])
        for source, label in SOURCES.items()
    ]
    columns = [Column(f"{state} {noun}") for state in STATES]
    return Table(name, title, "Photos", columns, rows, [_AMBIGUOUS], digits=3)


def _distances(runs: Analyses) -> Table:
    rows = [
        Row(f"{label}, {kind}-class", [_cell(runs, "distances", space, s, kind) for s in STATES])
        for space, label in SPACES.items()
        for kind in ("intra", "inter")
    ]
    columns = [Column(f"{state} people") for state in STATES]
    note = (
        "Projected is the paper's f_proj. Retrieval uses the embedding: f_v, after any whitening."
    )
    return Table("table-5", "Mean cosine distances", "Space", columns, rows, [note], digits=3)
