"""What a run's summary and its page both say, from its results."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cmlreid_jax.datasets.table import STATES
from cmlreid_jax.evaluation.lifelong import Scores, Site, summarise
from cmlreid_jax.reporting.tables import (
    Cell,
    Column,
    Row,
    Table,
    dig,
    metric_cells,
    metric_columns,
    stat,
)

FORGETTING = "Forgetting is a site's best earlier score less its last, averaged over sites."


@dataclass(frozen=True)
class RunScores:
    results: dict[str, Any]

    @property
    def tasks(self) -> list[dict[str, Any]]:
        return self.results["tasks"]

    @property
    def last(self) -> dict[str, Any]:
        return self.tasks[-1] if self.tasks else {"scores": {}}

    @cached_property
    def learned(self) -> list[Site]:
        """With those that are still to be learned."""
        return [site for site in self.results["sites"] if site["task"]]

    @cached_property
    def unseen(self) -> list[Site]:
        return [site for site in self.results["sites"] if not site["task"]]

    @cached_property
    def old(self) -> list[Site]:
        return [site for site in self.learned if site["task"] <= self.results["inherited_tasks"]]

    @property
    def start(self) -> str:
        """What the "before" scores measure."""
        if self.results["inherited_tasks"]:
            return "the --from run's encoder"
        is_random = self.results["settings"]["model"]["weights"] == "random"
        return "random weights" if is_random else "untrained CLIP"

    def alarms(self) -> list[str]:
        margin = self.results["settings"]["retention"]["alarm_margin"]
        found = []
        for name in (site["name"] for site in self.old):
            before = dig(self.results["before"], name, "mAP")
            after = dig(self.last["scores"], name, "mAP")
            if None not in (before, after) and before - after > margin:
                found.append(
                    f"The old site {name} dropped by {before - after:.1f} mAP, from {before:.1f} "
                    f"to {after:.1f}. The margin is {margin:g}."
                )
        return found

    def matrix(self) -> Table:
        """mAP, with a row for each task and a column for each site."""
        sites = self.learned + self.unseen

        def row(label: str, scores: Scores) -> Row:
            return Row(label, [stat([dig(scores, site["name"], "mAP")]) for site in sites])

        rows = [row(task_label(task), task["scores"]) for task in self.tasks]
        if self.results["before"]:
            rows.insert(self.results["inherited_tasks"], row("before", self.results["before"]))
        columns = [Column(site["name"], "learned" if site["task"] else "unseen") for site in sites]
        return Table("matrix", "mAP after each task", "Task", columns, rows)

    def final(self) -> Table:
        """Each site's latest scores and the averages, beside those from before if there are any."""
        after, before = self.last["scores"], self.results["before"]
        # Both averages cover the same sites, so that they can be compared.
        moments = [{name: before[name] for name in before if name in after}] if before else []
        moments.append(after)
        padding: list[Scores] = [{}] * (len(self.tasks) - 1)
        summaries = [summarise([*padding, scores], self.results["sites"]) for scores in moments]

        def cells(found: list[Scores | None]) -> list[Cell]:
            return [cell for scores in found for cell in metric_cells([scores])]

        rows = []
        for sites, key in ((self.learned, "averages"), (self.unseen, "unseen_averages")):
            for site in sites:
                name = site["name"]
                kind = site["state"] if site["task"] else f"{site['state']}, unseen"
                setting = dig(after, name, "setting") or self._why_unscored(site)
                rows.append(Row(name, [kind, setting, *cells([m.get(name) for m in moments])]))
            for group in (*STATES, "total"):
                members = [site for site in sites if group in (site["state"], "total")]
                if members and (group == "total" or len(members) < len(sites)):
                    label = f"{'unseen ' if key != 'averages' else ''}{group} average"
                    scores = cells([summary[key][group] for summary in summaries])
                    rows.append(Row(label, ["", self.coverage(members), *scores], "average"))

        notes = [f"Before is {self.start}."] if before else []
        if missing := [site["name"] for site in self.old if site["name"] not in after]:
            notes.append(
                f"Not re-scored, so a drop would not show: {', '.join(missing)}. "
                "`cmlreid evaluate` scores them wherever their test photos are."
            )
        columns = [Column("State", is_text=True), Column("Setting", is_text=True)]
        columns += metric_columns(["before", "after"] if before else [""])
        return Table("scores", "Scores", "Site", columns, rows, notes)

    def coverage(self, sites: list[Site]) -> str:
        """Empty where an average is over all of `sites`."""
        scored = sum(site["name"] in self.last["scores"] for site in sites)
        return "" if scored == len(sites) else f"only {scored} of {len(sites)} sites"

    def forgetting(self) -> tuple[float, float, str] | None:
        """In mAP and in Rank-1, and over which sites. None until a site is scored twice."""
        if not (drops := self.last.get("forgetting")):
            return None
        earlier = sum(site["task"] < len(self.tasks) for site in self.learned)
        count = len(drops["sites"])
        share = str(count) if count == earlier else f"only {count} of {earlier}"
        sites = f"{share} earlier site{'s' * (earlier > 1)}"
        return drops["mAP"], drops["rank1"], sites

    def _why_unscored(self, site: Site) -> str:
        if site in self.old:
            return "not re-scored"
        return "not learned yet" if (site["task"] or 0) > len(self.tasks) else "not scored"


def task_label(task: dict[str, Any]) -> str:
    names = task["sites"]
    return f"{task['task']} {names[0] if len(names) == 1 else 'all sites'}"
