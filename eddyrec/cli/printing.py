"""The commands' results as tables and lines."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec

from eddyrec.display import err, out, plain, table

if TYPE_CHECKING:
    from eddyrec.listing import ClickThrough, Listing
    from eddyrec.models.splitting.model import Split
    from eddyrec.models.symbolic.words import Level
    from eddyrec.state.versions import Version
    from eddyrec.streams.dead import DeadLetter
    from eddyrec.streams.status import Status


def recommendations(found: "Listing") -> None:
    if not found:
        err.print("Nothing to recommend yet: no item is left that is unseen and passes the rules.")
        return
    shown = table("#", "item", "score", "reason", right=(0, 2))
    for place, own in enumerate(found, 1):
        shown.add_row(str(place), plain(own.item), f"{own.score:.3f}", plain(own.reason))
    out.print(shown, f"List {found.id}" + (f", falling back on {found.fallback}." if found.fallback else "."), sep="\n")


def click_through(found: Sequence["ClickThrough"]) -> None:
    if not found:
        err.print("No event has named a list yet. Send impressions and clicks with the list's id as `list`.")
        return
    shown = table("kind", "model version", "impressions", "clicks", "rate", right=(1, 2, 3, 4))
    for own in found:
        rate = "" if own.rate is None else f"{own.rate:.2%}"
        shown.add_row(own.kind, str(own.version), f"{own.impressions:,}", f"{own.clicks:,}", rate)
    out.print(shown)


def dead_letters(found: Sequence["DeadLetter"]) -> None:
    if not found:
        err.print("There are no dead letters.")
        return
    shown = table("sent (UTC)", "origin", "reason", "record")
    for own in found:
        sent, reason = time.strftime("%b %d %H:%M", time.gmtime(own.ts)), own.reason + " (replayed)" * own.replayed
        shown.add_row(sent, own.origin, plain(reason), plain(own.text[:200]))
    out.print(shown)


def status(found: "Status") -> None:
    shown = table("figure", "value", right=(1,))
    for name, value in msgspec.structs.asdict(found).items():
        if isinstance(value, int):
            shown.add_row(name, f"{value:,}")
        elif name == "lag_by_stage":
            for stage, events in value.items():
                shown.add_row(f"  {stage}", f"{events:,}")
    out.print(shown)
    ndcg: Mapping[str, float] = found.quality.get("ndcg", {})
    if ndcg:
        shown = table("live quality", "NDCG@10", right=(1,))
        for name, value in ndcg.items():
            shown.add_row(name, f"{value:.4f}")
        out.print(
            "",
            shown,
            f"{found.quality['scored']:,} events scored; {found.quality['drifts']} drifts detected.",
            sep="\n",
        )


def versions(found: Mapping[str, Sequence["Version"]]) -> None:
    if not found:
        err.print("Nothing has been trained yet. That starts after `train_events` events, or `train_every_s`.")
    for model, own in found.items():
        shown = table(model, "state", "started (UTC)", "events", "score", "rival", "took", right=(0, 3, 4, 5, 6))
        for version in own:
            shown.add_row(
                str(version.number),
                version.state,
                time.strftime("%b %d %H:%M", time.gmtime(version.ts)),
                f"{version.events:,}",
                *("" if score is None else f"{score:.4f}" for score in (version.score, version.rival_score)),
                f"{version.seconds:.0f} s {version.device}" if version.device else "",
            )
        out.print(shown, *(f"{version.number}: {version.note}" for version in own if version.note), "", sep="\n")


def profile(levels: Sequence["Level"]) -> None:
    if not levels:
        err.print("This user has no events.")
    for level in levels:
        out.print(plain(str(level)))


def splits(found: Sequence["Split"]) -> None:
    if not found:
        err.print("Nothing is split. That takes events with a context, and a difference too large to be chance.")
        return
    shown = table("kind", "id", "condition", "under it", "otherwise", "statistic", "p", right=(3, 4, 5, 6))
    for own in found:
        sides = (
            f"{100 * mean:.2g}%" if own.kind == "clicks" else f"{mean:.2f} in {events:,}"
            for mean, events in zip(own.means, own.events, strict=True)
        )
        condition = plain(f"{own.field} = {own.value}")
        shown.add_row(
            own.kind, plain(own.id), condition, *sides, f"{own.statistic:.2f}", f"{own.p:.1e}" if own.p else "~0"
        )
    out.print(shown, "For items and users, the mean rating; for clicks, the item's share of all clicks.", sep="\n")
