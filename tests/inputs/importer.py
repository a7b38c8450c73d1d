"""Runs `eddyrec import` against a client that only keeps what it is given."""

import csv
import io
import json
from contextlib import nullcontext
from types import SimpleNamespace

from openpyxl import Workbook
from typer.testing import CliRunner

from eddyrec import Settings
from eddyrec.cli import app
from eddyrec.streams.topics import Topics


class Importer:
    def __init__(self, folder, monkeypatch):
        self.folder, self.settings = folder, Settings()
        self.topics, self.calls = Topics(self.settings), []
        monkeypatch.setattr("eddyrec.cli.files.open_client", lambda *_: nullcontext(self))
        monkeypatch.setattr("tempfile.tempdir", str(folder))

    def publish(self, topic, encoded, file, on_progress):
        rows = list(map(json.loads, encoded.lines))
        self.calls.append(SimpleNamespace(rows=rows, identity=(file, encoded.numbering)))

    def run(self, content, *options, name="log.csv"):
        (path := self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        before = len(self.calls)
        self.result = CliRunner().invoke(app, ["import", str(path), *map(str, options)], catch_exceptions=False)
        return [row for call in self.calls[before:] for row in call.rows]

    def __call__(self, content, *options, name="log.csv", status=None):
        """What is published, and the reason for each line that is refused."""
        rows = self.run(content, "--refused", self.folder / "refused.csv", *options, name=name)
        reasons = {int(own["line"]): own["reason"] for own in read_refused(self.folder / "refused.csv")}
        assert self.result.exit_code == (bool(reasons) if status is None else status)
        return rows, reasons


def read_refused(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def workbook(formats=(), **sheets):
    """`formats` holds (cell, number format) for the last sheet."""
    book, file = Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cell, shown in formats:
        sheet[cell].number_format = shown
    book.save(file)
    return file.getvalue()
