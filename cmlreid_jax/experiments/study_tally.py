"""Turns a study's answer files into the figures of Table 8. No JAX."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from cmlreid_jax.datasets.table import STATES
from cmlreid_jax.errors import InputError
from cmlreid_jax.experiments.study_key import KEY_NAME, Key, read_key
from cmlreid_jax.files import read_document
from cmlreid_jax.reporting.study_page import ANSWERS_VERSION

MOST_ANSWER_BYTES = 1_000_000


class _Sheet(NamedTuple):
    path: Path
    participant: str
    answers: list[bool | None]  # one for each list of the key


def tally(folder: Path, answers: Sequence[Path]) -> dict[str, Any]:
    """`answers` are files, or folders of them. docs/study.md describes the result."""
    key = read_key(folder)
    sheets = [_read_sheet(path, key) for path in _answer_files(answers)]
    counted, left_out = _one_for_each_person(sheets)
    if not counted:
        listed = "".join(f"\n  - {entry['file']}: {entry['reason']}" for entry in left_out)
        raise InputError(
            f"No answer file is complete.{listed}\n"
            "A participant can open the page again, finish it and save a new file."
        )
    return {
        "study": key.study,
        "on_published_data": key.on_published_data,
        "participants": [sheet.participant for sheet in counted],
        "left_out": left_out,
        "runs": [
            asdict(entrant) | {state: _rates(key, entrant.run, state, counted) for state in STATES}
            for entrant in key.runs
        ],
    }


def _rates(key: Key, run: str, state: str, sheets: list[_Sheet]) -> dict[str, Any] | None:
    truth = {
        index: ranked.holds_person
        for index, ranked in enumerate(key.lists)
        if (ranked.run, ranked.state) == (run, state)
    }
    if not truth:
        return None
    judged = [100 * fmean(bool(sheet.answers[index]) for index in truth) for sheet in sheets]
    agreed = [
        100 * fmean(sheet.answers[index] == holds for index, holds in truth.items())
        for sheet in sheets
    ]
    return {
        "queries": len(truth),
        "true_top5": 100 * fmean(truth.values()),
        "judged_top5": fmean(judged),
        "agreement": fmean(agreed),
        "by_participant": {"judged_top5": judged, "agreement": agreed},
    }


def _answer_files(given: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in given:
        if path.is_dir():
            files += sorted(path.glob("[!.]*.json"))
        elif path.is_file():
            files.append(path)
        else:
            raise InputError(f"There is no answer file {path}. Check the path.")
    # The key is among them when the answers are kept in the study's own folder.
    if not (files := [path for path in files if path.name != KEY_NAME]):
        raise InputError(
            f"There are no answers in {', '.join(map(str, given))}. "
            "Give the .json files that the participants saved."
        )
    return files


def _read_sheet(path: Path, key: Key) -> _Sheet:
    if path.stat().st_size > MOST_ANSWER_BYTES:
        raise InputError(f"{path} is too large to be an answer file. Leave it out.")
    fields = read_document(path, ANSWERS_VERSION)
    if fields.get("study", key.study) != key.study:
        raise InputError(
            f"{path} answers another study's page. Leave it out, or give that study's folder."
        )
    participant, answers = fields.get("participant"), fields.get("answers")
    if not (
        "study" in fields
        and isinstance(participant, str)
        and isinstance(answers, list)
        and len(answers) == len(key.lists)
        and all(isinstance(answer, bool | None) for answer in answers)
    ):
        raise InputError(
            f"{path} is not an answer file as the page saves it. Leave it out, or save it again."
        )
    return _Sheet(path, participant, answers)


def _one_for_each_person(sheets: list[_Sheet]) -> tuple[list[_Sheet], list[dict[str, str]]]:
    """(The sheets that count, the others with a reason for each.)"""
    counted: dict[str, _Sheet] = {}
    left_out = []
    for sheet in sheets:
        if missing := sheet.answers.count(None):
            reason = f"{missing} of {len(sheet.answers)} lists are unanswered"
        else:
            first = counted.setdefault(" ".join(sheet.participant.casefold().split()), sheet)
            if first is sheet:
                continue
            if first.answers != sheet.answers:
                raise InputError(
                    f"{first.path} and {sheet.path} hold different answers from "
                    f"{sheet.participant!r}. Give only one; or, if they are two people, change "
                    '"participant" in one file.'
                )
            reason = f"it repeats {first.path}"
        left_out.append({"file": str(sheet.path), "reason": reason})
    return list(counted.values()), left_out
