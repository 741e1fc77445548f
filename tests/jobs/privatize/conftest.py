import numpy as np
import pandas as pd
import pytest

# Flags that make a run take a few seconds, whatever it then finds.
BRIEF = {
    "pretrain.epochs": 5,
    "flow.steps": 10,
    "flow.width": 8,
    "flow.solver": "euler",
    "minmax.steps": 10,
    "minmax.width": 8,
    "panel.samples": 1000,
    "panel.steps": 10,
}


@pytest.fixture(scope="session")
def brief():
    return ["privatize", *(f"--{key}={value}" for key, value in BRIEF.items())]


@pytest.fixture(scope="session")
def two_radii(cli, brief, tmp_path_factory):
    """The folder of a run on the digits, and what it printed."""
    folder = tmp_path_factory.mktemp("privatize") / "run"
    answer = cli(*brief, "--radius=[2,1]", "--wandb.project=tests", "--out", folder)
    assert answer.status == 0, answer.err
    return folder, answer.out


@pytest.fixture(scope="session")
def patients(cli, brief, tmp_path_factory):
    """A table that is sorted by its rare secret, and a run on it with the user's own model."""
    folder, rng = tmp_path_factory.mktemp("patients"), np.random.default_rng(0)
    ill = np.arange(400) < 80
    columns = {
        "patient_id": np.arange(400) + 1000,
        "age": np.where(ill, 70, 40) + rng.integers(-9, 10, 400),
        "weight": np.where(np.arange(400) < 5, np.nan, rng.normal(70, 9, 400).round(1)),
        "ward": np.where(rng.random(400) < 0.5, "=north", "south"),
        "ill": np.where(ill, "yes", "no"),
    }
    pd.DataFrame(columns).to_csv(folder / "patients.csv", sep=";", decimal=",", index=False)
    (folder / "doctor.py").write_text(
        "import torch\n"
        "class Doctor(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return (x[:, 0] - 55) / 5\n"
    )
    answer = cli(
        *(*brief, "--data", folder / "patients.csv", "--label=ill", "--radius=1.2"),
        *("--freeze", "[ward]"),
        *("--model", f"{folder / 'doctor.py'}:Doctor", "--out", folder / "run"),
    )
    assert answer.status == 0, answer.err
    return folder, answer.out
