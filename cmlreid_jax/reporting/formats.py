"""A table as Markdown, LaTeX and CSV. In each, a user's text stays text."""

import csv
import html
import io
import re
from dataclasses import replace

from cmlreid_jax.files import spreadsheet_text
from cmlreid_jax.reporting.tables import GAP, Cell, Column, Row, Stat, Table

_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        # After a line break, these would be read as its options.
        **{sign: f"{{{sign}}}" for sign in "[*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
        GAP: "--",
    }
)


def with_seeds(table: Table) -> Table:
    """Adds a column with the number of seeds behind each row's cells, from left to right."""

    def counted(row: Row) -> Row:
        counts = dict.fromkeys(str(cell.runs) for cell in row.cells if isinstance(cell, Stat))
        seeds = "" if row.style == "published" else ", ".join(counts) or None
        return row._replace(cells=[*row.cells, seeds])

    columns = [*table.columns, Column("Seeds")]
    return replace(table, columns=columns, rows=list(map(counted, table.rows)))


def markdown_text(text: str) -> str:
    return html.escape(re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", _one_line(text)), quote=False)


def to_markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    lines = [
        line([table.corner, *(column.title for column in table.columns)]),
        line(["---", *("---" if column.is_text else "--:" for column in table.columns)]),
        *(line([row.label, *map(table.text, row.cells)]) for row in table.rows),
    ]
    return "\n\n".join(["\n".join(lines), *map(markdown_text, table.notes)])


def latex_text(text: str) -> str:
    return _one_line(text).translate(_LATEX)


def to_latex(table: Table) -> str:
    """A float that needs the packages booktabs and adjustbox."""

    def line(cells: list[str]) -> str:
        return " & ".join(map(latex_text, cells)) + r" \\"

    spans = [rf"\multicolumn{{{span}}}{{c}}{{{latex_text(name)}}}" for name, span in table.groups]
    caption = re.sub(r"^\w+ \d\. ", "", table.title)  # LaTeX does its own numbering.
    alignment = "".join("l" if column.is_text else "r" for column in table.columns)
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{latex_text(' '.join([f'{caption}.', *table.notes]))}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{l{alignment}}}",
        r"\toprule",
        *([" & ".join(["", *spans]) + r" \\"] if spans else []),
        line([table.corner, *(column.name for column in table.columns)]),
        r"\midrule",
        *(line([row.label, *map(table.text, row.cells)]) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def to_csv(table: Table) -> str:
    """Unrounded. A figure takes three columns: its mean, standard deviation and seeds."""

    def fields(column: Column, cell: Cell, style: str) -> list[str | float | None]:
        if isinstance(cell, Stat):
            return [cell.mean, cell.spread, None if style == "published" else cell.runs]
        return [cell] if column.is_text else [None] * 3

    header: list[str | float | None] = [table.corner, "Source"]
    for column in table.columns:
        header += [
            column.title + end for end in ([""] if column.is_text else ["", " sd", " seeds"])
        ]
    lines = [header]
    for row in table.rows:
        pairs = zip(table.columns, row.cells, strict=True)
        values = (value for column, cell in pairs for value in fields(column, cell, row.style))
        lines.append([row.label, row.style or "measured", *values])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
    return "\ufeff" + text.getvalue()  # Without the mark, Excel garbles accents.


def _inert(value: str | float | None) -> str | float | None:
    return spreadsheet_text(_one_line(value)) if isinstance(value, str) else value


def _one_line(text: str) -> str:
    return " ".join(text.split())
