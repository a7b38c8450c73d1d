"""What an experiment found, and how that is shown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pandas as pd

from eddyrec import display
from eddyrec.evaluation import document

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Job = TypeVar("Job")


class Plot(NamedTuple):
    """Panels side by side, by title. Each has a line for every column of its frame, against the index."""

    measure: str
    panels: dict[str, pd.DataFrame]


@dataclass
class Findings:
    title: str
    claim: str
    tables: dict[str, pd.DataFrame]  # the index names the rows
    plot: Plot
    notes: list[str]

    def show(self) -> None:
        document.show(f"{self.title}\n{self.claim}", self._sections(), self.notes)

    def as_html(self) -> str:
        plots: dict[str, Callable[[], Figure]] = {self.plot.measure: partial(_draw, self.plot)}
        return document.html(self.title, self.claim, self.notes, plots, self._sections())

    def as_data(self) -> dict[str, Any]:
        tables = {name: table.reset_index().to_dict("records") for name, table in self.tables.items()}
        return {"title": self.title, "claim": self.claim, "tables": tables, "notes": self.notes}

    def _sections(self) -> document.Sections:
        flat = {name: table.reset_index() for name, table in self.tables.items()}
        return {
            name: [
                document.TextTable(list(map(str, table)), [list(map(_text, row)) for row in table.itertuples(False)])
            ]
            for name, table in flat.items()
        }


def tracked(jobs: Iterable[Job]) -> Iterator[Job]:
    """`jobs`, with a progress bar."""
    with display.progress() as progress:
        yield from progress.track(list(jobs), description="Running")


def over_seeds(runs: Sequence[dict[str, Any]], rows: str | list[str], columns: str, value: str) -> pd.DataFrame:
    """A table of the mean of `value`, with rows and columns in order of appearance."""
    return pd.DataFrame(runs).pivot_table(value, rows, columns, sort=False)


def _text(value: object) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.3f}" if abs(value) < 2 else f"{value:,.1f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _draw(plot: Plot) -> "Figure":
    from matplotlib.figure import Figure

    figure, styles = Figure(figsize=(9.5, 3.6), layout="constrained"), dict[str, dict[str, Any]]()
    for axes, (title, frame) in zip(
        figure.subplots(1, len(plot.panels), squeeze=False)[0], plot.panels.items(), strict=True
    ):
        for name in frame:
            style = {"color": f"C{len(styles)}", "marker": "os^vD"[len(styles) % 5], "markersize": 4, "label": name}
            axes.plot(list(map(_text, frame.index)), frame[name], **styles.setdefault(str(name), style))
            styles[str(name)]["label"] = None  # once in the legend
        axes.set(title=title, xlabel=frame.index.name)
    figure.legend(loc="outside right center", frameon=False)
    return figure
