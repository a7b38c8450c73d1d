"""A report as tables of text, for the terminal and for the page."""

import msgspec

from eddyrec.evaluation import document
from eddyrec.evaluation.document import Sections, TextTable
from eddyrec.evaluation.report import Estimate, Report

GROUP_TITLES = {"all": "All users", "new": "New users", "returning": "Returning users"}


def summary(report: Report) -> str:
    return (
        f"{report.events:,} events, {report.users:,} users, {report.items:,} items. The first 80% only taught; "
        f"{report.groups['all'].scored:,} later events, each new to its user, were predicted before they were learned."
    )


def notes(report: Report) -> list[str]:
    return [
        "on request: the list computed at the moment it is needed.",
        f"stored list: what a plain GET returns, made at the user's last event and every {report.refresh_s:g} s.",
        "alone: one model's own candidates and score, without the ranker; popular items fill the gaps.",
        "± is half of a 95% interval, from resampling users.",
    ]


def tables(report: Report) -> Sections:
    """For each group of users, by its title: ranking, then rating error if there are ratings."""

    def rows(figures: dict[str, msgspec.Struct]) -> list[list[str]]:
        return [[name, *map(_text, msgspec.structs.astuple(own))] for name, own in figures.items()]

    found = {}
    for name, group in report.groups.items():
        ranking = TextTable(["list", f"NDCG@{report.k}", "hit rate", "coverage"], rows(dict(group.ranking)))
        rating = TextTable(["rating", "RMSE", "MAE"], rows(dict(group.rating)))
        found[f"{GROUP_TITLES[name]} ({group.scored:,} events)"] = [own for own in (ranking, rating) if own.rows]
    return found


def show(report: Report) -> None:
    document.show(summary(report), tables(report), notes(report))


def _text(estimate: Estimate) -> str:
    return f"{estimate.value:.4f} ±{estimate.margin:.4f}"
