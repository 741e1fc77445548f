"""NFS answers ESTALE to a read of a file that another host has just replaced."""

import errno
from pathlib import Path

import pytest

from flowdro import storage
from flowdro.base import files
from flowdro.base.yaml_files import read_yaml


@pytest.fixture
def stale(monkeypatch):
    """Makes the next so many reads fail."""
    read, left = Path.read_bytes, []

    def read_bytes(path):
        if left:
            raise OSError(left.pop(), "Stale file handle")
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    return lambda count: left.extend([errno.ESTALE] * count)


@pytest.mark.parametrize("read", [storage.RUN.read_json, read_yaml])
def test_a_stale_file_is_read_again_and_never_called_damaged(stale, read, tmp_path):
    storage.RUN.write_json(tmp_path / "run.json", {"status": "done"})
    stale(3)
    assert read(tmp_path / "run.json")["status"] == "done"
    stale(99)
    with pytest.raises((OSError, ValueError), match="Stale file handle") as caught:
        read(tmp_path / "run.json")
    assert "damaged" not in str(caught.value)
