"""The tables that benchmarks print."""

from typing import NamedTuple

HEADER = "| Work | eddyrec | Beside | Its figure | Times as fast | Aim |\n|---|---|---|---|---|---|"


class Row(NamedTuple):
    work: str
    ours: float
    unit: str  # a rate ends in "/s"; with any other unit, less is better
    peer: str = ""
    theirs: float | None = None
    aim: str = ""

    def __str__(self) -> str:
        beside = ["", ""]
        if self.theirs is not None:
            ratio = self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours
            beside = [f"{figure(self.theirs)} {self.unit}", figure(ratio)]
        return f"| {' | '.join([self.work, f'{figure(self.ours)} {self.unit}', self.peer, *beside, self.aim])} |"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def figure(value: float) -> str:
    """Whole from 100 up, and three digits below."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
