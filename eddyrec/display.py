"""The console. Users' text is shown as text: never as markup, nor as terminal codes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

if TYPE_CHECKING:
    from eddyrec.config import Settings

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def plain(text: str) -> str:
    r"""`text` with control characters spelled out.

    >>> plain("a\x1b[2Jb")
    'a\\x1b[2Jb'
    """
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def progress() -> Progress:
    columns = (TextColumn("{task.description:<10}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=err)


def table(*headings: str, right: Sequence[int] = ()) -> Table:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for n, heading in enumerate(headings):
        made.add_column(heading, justify="right" if n in right else "left", overflow="fold")
    return made


def as_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def serving(settings: "Settings") -> None:
    out.print(
        f"eddyrec is up. Ctrl-C stops it; the data stays.\n"
        f"  Dashboard  {settings.http.url}/\n"
        f"  HTTP       {settings.http.url}  (described at /openapi.json)\n"
        f"  Kafka      {settings.kafka}  (publish to {', '.join([f'{settings.prefix}.events', *settings.topics])})\n"
        f"  Redis      {settings.redis}  (GET {settings.prefix}:recs:<user>, else {settings.prefix}:trending)",
        soft_wrap=True,
    )
