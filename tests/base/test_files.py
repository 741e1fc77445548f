import hashlib

import pytest

from flowdro.base import places
from flowdro.base.errors import InputError
from flowdro.base.files import atomic_path, digest, make_writable, write_text


def test_interrupted_write_keeps_the_old_file_and_leaves_nothing_behind(tmp_path):
    path = tmp_path / "run" / "results.csv"
    write_text(path, "größe")

    def write_half():
        with atomic_path(path) as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert path.read_bytes() == "größe".encode()
    assert list(path.parent.iterdir()) == [path]


def test_unwritable_folder_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Choose another"):
        make_writable(tmp_path / "file" / "run", "Choose another.")


def test_digest_of_a_file_is_its_sha256(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    assert digest(tmp_path / "a") == hashlib.sha256(b"abc").hexdigest()


def test_digest_of_a_folder_follows_names_and_bytes_but_not_hidden_files(tmp_path):
    write_text(tmp_path / "cat" / "1", "x")
    first = digest(tmp_path)
    write_text(tmp_path / ".DS_Store", "x")
    assert digest(tmp_path) == first
    (tmp_path / "cat").rename(tmp_path / "dog")
    renamed = digest(tmp_path)
    write_text(tmp_path / "dog" / "1", "y")
    assert len({first, renamed, digest(tmp_path)}) == 3


def test_places_prefer_the_option_then_the_variable_then_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("FLOWDRO_DATA", raising=False)
    monkeypatch.delenv("FLOWDRO_CACHE", raising=False)
    assert places.data_dir() == tmp_path / "flowdro" / "data"
    assert places.cache_dir() == tmp_path / "flowdro" / "models"
    monkeypatch.setenv("FLOWDRO_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("FLOWDRO_CACHE", str(tmp_path / "cache"))
    assert (places.data_dir(), places.cache_dir()) == (tmp_path / "data", tmp_path / "cache")
    assert places.data_dir(tmp_path / "mine") == tmp_path / "mine"
