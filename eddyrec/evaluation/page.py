"""A report as one HTML file, with its plots inside."""

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from eddyrec.evaluation.document import html
from eddyrec.evaluation.replay import MOST_POPULAR, ON_REQUEST, STORED
from eddyrec.evaluation.report import Report
from eddyrec.evaluation.tables import GROUP_TITLES, notes, summary, tables

_COLOURS = {ON_REQUEST: "#0b6e8a", STORED: "#5fb3c9", MOST_POPULAR: "#d9822b"}
_OTHER_COLOUR = "#b4bcc4"


def page(report: Report, name: str) -> str:
    plots = {
        f"NDCG@{report.k}: higher is better": lambda: _bars(report),
        "Over the scored part of the log": lambda: _lines(report),
    }
    return html(f"eddyrec on {name}", summary(report), notes(report), plots, tables(report))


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
