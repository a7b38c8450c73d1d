"""`eddyrec import`: publishes a file, with progress."""

from pathlib import Path

from rich.progress import Progress

from eddyrec import display
from eddyrec.client import Client
from eddyrec.inputs.files import entries, events
from eddyrec.inputs.files.options import Options
from eddyrec.inputs.files.sorting import sorter
from eddyrec.inputs.files.source import open_source
from eddyrec.streams.status import Status


def import_file(client: Client, path: Path, kind: str, options: Options, *, wait: bool) -> bool:
    """Publish the rows that are valid, report the others, and return whether the file needs no correction.

    The whole file is checked and sorted first, so a fault anywhere in it stops the import before anything is sent.
    """
    with display.progress() as bars, open_source(path, kind, client.settings.fields, options, bars) as source:
        with sorter() as store:
            if kind == "events":
                encoded, file = events.sort(source, store), source.table.digest()
            else:  # not marked as seen: importing an earlier catalogue again is a way back to it
                encoded, file = entries.sort(source, kind[:-1], store), 0
            task = bars.add_task("Published", total=(count := len(store)))
            if count:  # else the file would count as imported, and could not be tried with other options
                client.publish(getattr(client.topics, kind), encoded, file, lambda done: bars.advance(task, done))
        if wait:
            follow(client, bars)
    print(f"Published {count:,} {kind}.")
    return not (source.refused.faults if count else source.refused.count)


def follow(client: Client, bars: Progress) -> None:
    """Show the stages catching up, until they have."""
    learned, lists = bars.add_task("Learned", total=None), bars.add_task("Lists", total=None)

    def show(status: Status) -> None:
        bars.update(learned, completed=status.events_learned, total=status.events_learned + status.lag_events)
        bars.update(lists, completed=status.users - status.lists_pending, total=status.users)

    client.wait(on_status=show)
