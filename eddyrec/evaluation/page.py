"""A report as one HTML file, with its plots inside."""

import io
from html import escape

import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from eddyrec.evaluation.replay import MOST_POPULAR, ON_REQUEST, STORED
from eddyrec.evaluation.report import Report
from eddyrec.evaluation.tables import GROUP_TITLES, TextTable, notes, summary, tables

_COLOURS = {ON_REQUEST: "#0b6e8a", STORED: "#5fb3c9", MOST_POPULAR: "#d9822b"}
_OTHER_COLOUR = "#b4bcc4"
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


def page(report: Report, name: str) -> str:
    with matplotlib.rc_context(_PLOT_STYLE):  # type: ignore[arg-type]
        bars, lines = _svg(_bars(report)), _svg(_lines(report))
    sections = "".join(
        f"<h2>{escape(title)}</h2><section>{''.join(map(_table, own))}</section>"
        for title, own in tables(report).items()
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>eddyrec on {escape(name)}</title><style>{_CSS}</style>"
        f"<h1>eddyrec on {escape(name)}</h1><p>{escape(summary(report))}</p>"
        f"<h2>NDCG@{report.k}: higher is better</h2>{bars}"
        f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes(report))}</ul>"
        f"<h2>Over the scored part of the log</h2>{lines}{sections}</html>"
    )


def _table(table: TextTable) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row(table.headings, 'th')}{''.join(row(cells, 'td') for cells in table.rows)}</table>"


def _bars(report: Report) -> Figure:
    figure = Figure(figsize=(9.5, 3.4), layout="constrained")
    all_axes = figure.subplots(1, len(report.groups), sharey=True, squeeze=False)[0]
    for axes, (name, group) in zip(all_axes, report.groups.items(), strict=True):
        figures = [own.ndcg for own in group.ranking.values()]
        colours = [_COLOURS.get(own, _OTHER_COLOUR) for own in group.ranking]
        errors = {"xerr": [own.margin for own in figures], "error_kw": {"linewidth": 0.8}}
        axes.barh(list(group.ranking), [own.value for own in figures], color=colours, **errors)
        axes.set(title=f"{GROUP_TITLES[name]} ({group.scored:,})", xlim=(0, None))
    all_axes[0].invert_yaxis()
    return figure


def _lines(report: Report) -> Figure:
    figure = Figure(figsize=(9.5, 2.6), layout="constrained")
    axes, times = figure.subplots(), np.array([round(period.ts) for period in report.timeline], "datetime64[s]")
    for name, colour in _COLOURS.items():
        axes.plot(
            times, [period.ndcg[name] for period in report.timeline], "o-", color=colour, label=name, markersize=4
        )
    axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    axes.set(ylabel=f"NDCG@{report.k}", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=len(_COLOURS), frameon=False)
    return figure


def _svg(figure: Figure) -> str:
    figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()[text.getvalue().index("<svg") :]
