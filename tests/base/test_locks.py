import subprocess
import sys

import pytest

from flowdro.base.locks import LockedError, lock

PRELUDE = """
import sys, time
from pathlib import Path
from flowdro.base.locks import lock
path = Path(sys.argv[1])
"""
HOLD = """
with lock(path, wait=False):
    print("held", flush=True)
    sys.stdin.read()
"""
COUNT = """
for _ in range(5):
    with lock(path.with_suffix(".lock"), wait=True):
        count = int(path.read_text())
        time.sleep(0.01)
        path.write_text(str(count + 1))
"""


def start(script, path):
    command = [sys.executable, "-c", PRELUDE + script, str(path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_lock_refuses_a_second_process_and_ends_with_its_owner(tmp_path):
    path = tmp_path / "run" / "lock"
    with start(HOLD, path) as owner:
        assert owner.stdout.readline() == "held\n"
        with pytest.raises(LockedError), lock(path, wait=False):
            pass
        owner.kill()
    with start(HOLD, path) as successor:
        assert successor.stdout.readline() == "held\n"


def test_waiting_processes_take_turns(tmp_path):
    path = tmp_path / "count"
    path.write_text("0")
    for process in [start(COUNT, path) for _ in range(3)]:
        process.communicate(timeout=60)
    assert path.read_text() == "15"
