"""The picture of latency against load."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter


def plot(curve: Mapping[int, Mapping[str, float]], aim: tuple[int, int], path: Path) -> None:
    """`curve` has the figures of `freshness` by rate, and `aim` is a rate and its p99."""
    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for label, name, colour, shift in (
        ("p99", "p99_ms", "#c2571a", (-9, 7)),
        ("Median", "p50_ms", "#1f6fb2", (9, -14)),
    ):
        delays = [own[name] for own in curve.values()]
        axes.plot(list(curve), delays, "o-", color=colour, label=label)
        for point in zip(curve, delays, strict=True):
            place = {"xytext": shift, "textcoords": "offset points", "ha": "center"}
            axes.annotate(f"{point[1]:,.0f}", point, color=colour, fontsize=8, **place)
    axes.plot(*aim, "x", color="black", label="Aim for p99")
    axes.set(xscale="log", yscale="log", xlabel="Events a second", ylabel="Milliseconds")
    axes.set_title("From an event to its user's changed list in Redis", loc="left")
    axes.set_xticks(list(curve))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axis.set_minor_locator(NullLocator())
    axes.margins(0.06, 0.12)
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path)
