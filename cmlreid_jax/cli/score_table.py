"""Scores as a plain-text table."""

from typing import Any

_HEADINGS = ("site", "setting", "mAP", "Rank-1", "Rank-5", "Rank-10", "queries", "skipped")
_TEXT_COLUMNS = 2


def format_scores(scores: dict[str, dict[str, Any]]) -> str:
    """One row for each setting of each site, headline first, and any thresholds below."""
    rows: list[tuple[str, ...]] = [_HEADINGS]
    notes = []
    for site, result in scores.items():
        label = ", re-ranked" if result.get("reranked") else ""
        rows.append(_row(site, result["setting"] + label, result))
        for setting, other in result.get("other_settings", {}).items():
            rows.append(_row("", setting + label, other))
        if "threshold" in result:
            notes += ["", *_describe_threshold(site, result["threshold"])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(widths[column]) if column < _TEXT_COLUMNS else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        )
        for row in rows
    ]
    return "\n".join(lines + notes)


def _row(site: str, setting: str, scores: dict[str, Any]) -> tuple[str, ...]:
    percentages = (f"{scores[key]:.1f}" for key in ("mAP", "rank1", "rank5", "rank10"))
    return (site, setting, *percentages, f"{scores['queries']:,}", f"{scores['skipped']:,}")


def _describe_threshold(site: str, threshold: dict[str, Any] | None) -> list[str]:
    if threshold is None:
        return [f"{site}: no threshold, because its test photos show only one person."]
    rate, pairs = threshold["false_match_rate"], threshold["pairs"]
    lines = [
        f"{site}: cosine similarity {threshold['similarity']:.6f} or more accepts "
        f"{threshold['true_match_rate']:.1%} of true matches,",
        f"  at a false-match rate of at most {rate:g} among {pairs:,} different-person pairs.",
        "  The rate is per pair: the chance of a false match in one search grows with the gallery.",
    ]
    if threshold["too_few_pairs"]:
        lines.append(
            "  Too few pairs to measure this rate: do not rely on the threshold. "
            "Add test photos or raise the rate."
        )
    return lines
