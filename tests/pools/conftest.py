import pytest

from trueup.pools import parts


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def chunks_of(monkeypatch):
    """From now on, work through narrow tables this many rows at a time."""
    return lambda rows: monkeypatch.setattr(parts, "CELLS_PER_CHUNK", 32 * rows)
