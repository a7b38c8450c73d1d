"""Tables of text and plots, for the terminal or as one HTML file."""

import io
from collections.abc import Callable, Iterable
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from eddyrec import display

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOT_STYLE = {"svg.fonttype": "none", "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2730; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin-top: 2.2rem }
svg { width: 100%; height: auto } ul { color: #55616c; font-size: .9rem }
section { display: flex; flex-wrap: wrap; gap: 1rem 2.5rem; align-items: start; overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .88rem }
th, td { padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #e2e6ea; white-space: nowrap }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
"""


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


Sections = dict[str, list[TextTable]]  # by title


def show(summary: str, sections: Sections, notes: Iterable[str]) -> None:
    display.out.print(summary)
    for title, tables in sections.items():
        display.out.print(f"\n{title}", style="bold")
        for headings, rows in tables:
            shown = display.table(*headings, right=range(1, len(headings)))
            for row in rows:
                shown.add_row(*map(display.plain, row))
            display.out.print("", shown, sep="\n")
    display.out.print("", *notes, sep="\n")


def html(
    title: str, summary: str, notes: Iterable[str], plots: dict[str, Callable[[], "Figure"]], sections: Sections
) -> str:
    import matplotlib

    with matplotlib.rc_context(_PLOT_STYLE):  # type: ignore[arg-type]
        drawn = [f"<h2>{escape(name)}</h2>{_svg(draw())}" for name, draw in plots.items()]
    drawn.insert(1, f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>")
    tables = (
        f"<h2>{escape(name)}</h2><section>{''.join(map(_table, own))}</section>" for name, own in sections.items()
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_CSS}</style>"
        f"<h1>{escape(title)}</h1><p>{escape(summary)}</p>{''.join(drawn)}{''.join(tables)}</html>"
    )


def _table(table: TextTable) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row(table.headings, 'th')}{''.join(row(cells, 'td') for cells in table.rows)}</table>"


def _svg(figure: "Figure") -> str:
    figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()[text.getvalue().index("<svg") :]
