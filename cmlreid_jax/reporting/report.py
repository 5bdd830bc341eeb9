"""Runs become a folder: one page, and each table and figure in the formats that papers need."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmlreid_jax.errors import InputError
from cmlreid_jax.files import replacing, write_text
from cmlreid_jax.reporting import formats
from cmlreid_jax.reporting.figures import Files, draw_figures
from cmlreid_jax.reporting.pages import data_uri, hardware_line, write_page
from cmlreid_jax.reporting.paper_tables import histories, paper_tables
from cmlreid_jax.reporting.run_page import sites_table
from cmlreid_jax.reporting.runs import is_run
from cmlreid_jax.reporting.setups import Setup
from cmlreid_jax.reporting.tables import GAP, Table

PAGE, RANKED_PAGE = "report.html", "ranked-lists.html"
LEGEND = (
    "Each figure is a mean over seeds, ± their standard deviation where there are several. "
    f"A gap ({GAP}) was not measured: its run is missing or unfinished, or it does not apply."
)
_CHARTS = {"forgetting-curves": "Forgetting curves", "heat-map": "mAP by task and site"}
_FIGURES = ("figure-3", "figure-4", *_CHARTS)
# Every name that a report writes, less the page's.
_OWN_FILE = re.compile(
    r"report\.(md|tex)|ranked-lists\.html|(setup-\d+-)?("
    r"(table-[1-7]|figure-[34]|unseen|history|all-runs)\.(csv|tex)|"
    rf"({'|'.join(_FIGURES)})\.(png|pdf))"
)

RankedLists = tuple[str, list[list[dict[str, Any]]]]  # a title, and each query's row of photos


@dataclass(frozen=True)
class Section:
    """What a report says of one set-up."""

    setup: Setup
    title: str
    prefix: str  # of its files' names
    about: list[str]
    tables: list[Table]
    figures: dict[str, Files]
    sites: Table

    @property
    def shown(self) -> list[Table]:
        return [formats.with_seeds(table) for table in self.tables]


def check_destination(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Give a folder.")
    if is_run(out):
        raise InputError(f"--out {out} is a run, which has a {PAGE} of its own. Give another.")
    if not (out / PAGE).exists() and (taken := _own_files(out)):
        raise InputError(
            f"--out {out} holds no earlier report, so its {taken[0].name} may be your own, and "
            "would be lost. Give another folder."
        )


def _own_files(out: Path) -> list[Path]:
    return sorted(path for path in out.glob("*") if _OWN_FILE.fullmatch(path.name))


def write_report(
    setups: Sequence[Setup], out: Path, ranked: Sequence[RankedLists] = ()
) -> list[Section]:
    """The first set-up's files have plain names, and the others' start with setup-N."""
    check_destination(out)
    sections = [_section(setups, number) for number in range(len(setups))]
    write_page(  # First: it marks the folder as a report's.
        out / PAGE,
        "report.html",
        sections=sections,
        legend=LEGEND,
        charts=_CHARTS,
        picture=lambda files: files and data_uri(files["png"], "image/png"),
    )
    for path in _own_files(out):  # An earlier report's would pass for this one's.
        path.unlink()
    for section in sections:
        _write_files(section, out)
    write_text(out / "report.md", _markdown(sections))
    write_text(out / "report.tex", _latex(sections))
    if ranked:
        write_page(out / RANKED_PAGE, "ranked_lists.html", sections=ranked)
    return sections


def _section(setups: Sequence[Setup], number: int) -> Section:
    setup = setups[number]
    tables = paper_tables(setup)
    unseen = {name: site for run in setup.finished for name, site in run.unseen.items()}
    sites = [{**setup.sites[name], "task": 1} for name in setup.names]
    sites += [{**site, "task": None} for site in unseen.values()]
    return Section(
        setup,
        (f"Set-up {number + 1}: " if len(setups) > 1 else "") + ", ".join(setup.names),
        f"setup-{number + 1}-" if number else "",
        _about(setup, setups[0]),
        tables,
        draw_figures(tables, histories(setup), setup.names),
        sites_table(sites),
    )


def _about(setup: Setup, first: Setup) -> list[str]:
    model = {name: setup.settings[f"model.{name}"] for name in ("architecture", "height", "width")}
    weights = " with random weights" if setup.settings["model.weights"] == "random" else ""
    hardware = sorted({hardware_line(t["hardware"]) for run in setup.finished for t in run.tasks})
    lines = [
        "{architecture}{0} at {height} x {width}.".format(weights, **model),
        f"Finished runs: {len(setup.finished)}{' on ' if hardware else ''}{'; '.join(hardware)}.",
    ]
    if setup is not first:
        changes = [f"{k}={v}" for k, v in setup.settings.items() if v != first.settings[k]]
        if setup.sites != first.sites:
            changes.append("its sites, their photos or their protocols")
        changed = ", ".join(changes) or "the run that it continues"
        lines.append(f"It is kept apart from set-up 1, as it differs in {changed}.")
    if not setup.is_papers:
        lines.append("Published figures appear only beside CLIP on the paper's whole data sets.")
    return lines


def _write_files(section: Section, out: Path) -> None:
    for table, shown in zip(section.tables, section.shown, strict=True):
        write_text(out / f"{section.prefix}{table.name}.csv", formats.to_csv(table))
        write_text(out / f"{section.prefix}{table.name}.tex", formats.to_latex(shown))
    for name, files in section.figures.items():
        for kind in ("png", "pdf"):
            with replacing(out / f"{section.prefix}{name}.{kind}") as scratch:
                scratch.write_bytes(files[kind])


def _markdown(sections: Sequence[Section]) -> str:
    text = formats.markdown_text
    parts = ["# Results", LEGEND]
    for section in sections:
        parts += [f"## {text(section.title)}", text(" ".join(section.about))]
        parts += [f"Note: {text(line)}" for line in section.setup.left_out]
        for table in (*section.shown, section.sites):
            parts.append(f"### {text(table.title)}")
            parts += [
                f"![{name}]({section.prefix}{name}.png)"
                for name in (_CHARTS if table.name == "history" else [table.name])
                if name in section.figures
            ]
            parts.append(formats.to_markdown(table))
        if changes := ", ".join(f"{k}={v}" for k, v in section.setup.departures.items()):
            parts.append(text(f"The config differs from the paper's in {changes}."))
    return "\n\n".join(parts) + "\n"


def _latex(sections: Sequence[Section]) -> str:
    lines = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{adjustbox,booktabs,graphicx}",
        # The tables keep the paper's numbers here, though each file leaves numbering to LaTeX.
        r"\makeatletter\def\fnum@table{\inpaper}\makeatother",
        r"\begin{document}",
    ]
    for section in sections:
        lines.append(rf"\section*{{{formats.latex_text(section.title)}}}")
        lines.append(formats.latex_text(" ".join([*section.about, LEGEND])))
        for table in section.tables:
            label = table.title.partition(".")[0] if table.name[-1].isdigit() else "Table"
            lines.append(rf"\def\inpaper{{{label}}}\input{{{section.prefix}{table.name}}}")
        lines.append(r"\clearpage")
        for name in section.figures:
            lines.append(rf"\paragraph{{{_CHARTS.get(name, name.capitalize())}}}\mbox{{}}\\")
            lines.append(rf"\adjustimage{{max width=\linewidth}}{{{section.prefix}{name}.pdf}}")
    return "\n".join([*lines, r"\end{document}"]) + "\n"
