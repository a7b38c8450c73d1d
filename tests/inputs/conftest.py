import pytest

from tests.inputs.importer import Importer


@pytest.fixture
def read(tmp_path, monkeypatch):
    return Importer(tmp_path, monkeypatch)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("eddyrec.inputs.files.chunks.CHUNK_ROWS", 2)
