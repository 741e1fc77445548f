import pandas as pd
import pytest

# Flags that make a run take a second or two, whatever it then finds.
QUICK = {"flow.steps": 10, "flow.width": 8, "flow.solver": "euler", "evaluation.steps": 3}


@pytest.fixture(scope="session")
def quick():
    return [f"--{key}={value}" for key, value in QUICK.items()]


@pytest.fixture(scope="session")
def results():
    """The table of the run in a folder, without the timings."""
    return lambda folder: pd.read_csv(folder / "results.csv").filter(regex="^(?!.*seconds)")


@pytest.fixture(autouse=True)
def _in_a_clean_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def attack(cli, quick, tmp_path):
    """Makes a quick run that must succeed, and returns its folder."""

    def attack(*flags, out="run"):
        answer = cli("attack", *quick, *flags, "--out", out)
        assert answer.status == 0, answer.err
        return tmp_path / out

    return attack


@pytest.fixture
def refused(cli, tmp_path):
    """Runs a command that must be refused with one message and no trace, and returns that."""

    def refused(*arguments):
        before = set(tmp_path.rglob("*"))
        answer = cli(*arguments)
        assert (answer.status, answer.out, answer.err.count("error: ")) == (2, "", 1), answer.err
        assert "block" not in answer.err.partition("error: ")[0]
        assert {path for path in tmp_path.rglob("*") if "__pycache__" not in path.parts} <= before
        return answer.err

    return refused
