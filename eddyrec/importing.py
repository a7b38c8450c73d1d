"""`eddyrec import`: publishes a file, with progress."""

from pathlib import Path

from rich.progress import Progress

from eddyrec import display
from eddyrec.client import Client
from eddyrec.inputs import files, lines
from eddyrec.streams.status import Status


def import_file(client: Client, path: Path, kind: str, *, wait: bool, day_first: bool | None) -> int:
    """Publish the rows that are valid, report the others, and return how many those were."""
    with display.err.status(f"Reading {display.plain(path.name)}"):
        frame = files.read_file(path, client.settings.fields, kind)
        encoded = lines.of_events(frame, day_first) if kind == "events" else lines.of_entries(frame, kind[:-1])
    with display.progress() as bars:
        task = bars.add_task("Published", total=len(frame))
        # A catalogue is not marked as seen: importing an earlier one again is a way back to it.
        topic, digest = getattr(client.topics, kind), files.digest(path) if kind == "events" else 0
        client.publish(topic, encoded, digest, lambda count: bars.advance(task, count))
        if wait:
            follow(client, bars)
    print(f"Published {len(frame) - len(encoded.refusals):,} {kind}.")
    display.refusals(frame.index, encoded.refusals)
    return len(encoded.refusals)


def follow(client: Client, bars: Progress) -> None:
    """Show the stages catching up, until they have."""
    learned, lists = bars.add_task("Learned", total=None), bars.add_task("Lists", total=None)

    def show(status: Status) -> None:
        bars.update(learned, completed=status.events_learned, total=status.events_learned + status.lag_events)
        bars.update(lists, completed=status.users - status.lists_pending, total=status.users)

    client.wait(on_status=show)
