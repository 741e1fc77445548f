import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from flowdro.datamodules.core import samples
from flowdro.datamodules.core.options import DataSource, LoaderConfig
from flowdro.datamodules.sources import open_data


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server for the files in its `folder`, which lists the `requests` it gets."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *args):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{running.server_port}/"
        yield SimpleNamespace(folder=folder, url=url, requests=requests)
        running.shutdown()


@pytest.fixture
def little_memory(monkeypatch):
    """Call it to make the smallest data count as larger than memory."""

    def shrink():
        monkeypatch.setattr(samples, "MEMORY_LIMIT_BYTES", 0)
        monkeypatch.setattr(samples, "CHUNK_BYTES", 100)

    return shrink


@pytest.fixture
def read():
    """`open_data`, with the keys of the source and of its loader side by side."""

    def read(data, **keys):
        loader = {key: keys.pop(key) for key in list(keys) if key in vars(LoaderConfig())}
        keys = {
            key: str(value) if isinstance(value, Path) else value for key, value in keys.items()
        }
        return open_data(DataSource(str(data), **keys, loader=LoaderConfig(**loader)))

    return read


@pytest.fixture
def contents():
    """All inputs and all labels of some splits: training, then validation, then test."""

    def contents(splits):
        parts = (splits.train, splits.val, splits.test)
        x, y = zip(*(part.batch(torch.arange(len(part))) for part in parts), strict=True)
        return torch.cat(x), torch.cat(y)

    return contents
