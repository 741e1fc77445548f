"""W&B when its service is absent, and the dashboard against a stand-in on the loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

KEY = "0123456789abcdef0123456789abcdef01234567"
SEARCH = ["pareto", "--search=random", "--budget=2", "--wandb.project=p", "--out=run"]


@pytest.fixture
def online(tmp_path):
    """Runs a command in a process of its own, in which W&B's service is at `url`."""

    def run(url, *command):
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        environment |= {"WANDB_BASE_URL": url, "WANDB_API_KEY": KEY, "HOME": str(tmp_path)}
        del environment["WANDB_MODE"]
        command = [sys.executable, "-m", "flowdro", *command]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    return run


@pytest.fixture
def nowhere():
    """An address of our own at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def service():
    """A server that knows one user and accepts any view. Its `views` are those it was sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            data = {"viewer": {"id": "1", "entity": "me", "username": "me"}}
            if "upsertView" in request["query"]:
                server.views.append(request["variables"])
                view = {"id": "2", "name": request["variables"]["name"], "updatedAt": "2026-01-01"}
                data = {"upsertView": {"view": view, "inserted": True}}
            body = json.dumps({"data": data}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.views, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_with_no_network_a_run_logs_offline(online, nowhere, read_wandb, tmp_path):
    done = online(nowhere, *SEARCH)
    assert done.returncode == 0, done.stderr
    assert "W&B logs offline" in done.stderr
    (logged,) = read_wandb(tmp_path / "run")
    assert [row["search/step"] for row in logged.history if "search/step" in row] == [1, 2]
    assert KEY not in done.stdout + done.stderr


def test_the_dashboard_sends_its_panels(online, service):
    done = online(service.url, "dashboard", "--project=p")
    assert done.returncode == 0, done.stderr
    (view,) = service.views
    assert (view["entityName"], view["projectName"], view["displayName"]) == ("me", "p", "flowdro")
    assert all(key in view["spec"] for key in ("train/w2_target", "sweep/fronts", "worst/risk"))
    assert "/me/p?nw=" in done.stdout


def test_the_dashboard_needs_the_service_but_its_dry_run_does_not(cli, nowhere, monkeypatch):
    assert "--project" in cli("dashboard").err
    assert "search/hypervolume" in cli("dashboard", "--project=p", "--dry_run").out
    assert "keeps W&B offline" in cli("dashboard", "--project=p").err
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", nowhere)
    monkeypatch.setenv("no_proxy", "*")
    answer = cli("dashboard", "--project=p")
    assert (answer.status, "cannot be reached" in answer.err) == (2, True)
