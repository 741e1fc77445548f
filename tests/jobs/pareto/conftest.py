import json

import pandas as pd
import pytest

from flowdro.privacy.dp import baselines


@pytest.fixture(scope="module", autouse=True)
def _brief_baselines():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(baselines, "ROUND_STEPS", 20)
        yield


@pytest.fixture(scope="session")
def training(patients):
    """The flags of a quick search over DP-SGD on that table."""
    return [
        *("pareto", "--data", patients / "patients.csv", "--label", "ill", "--search", "grid"),
        *("--budget", 4, "--space.epochs", 5, "--space.lot_size", 39, "--space.clip", 1),
        *("--space.learning_rate", "[1, 1e-9]", "--space.noise_multiplier", "[1, 2]"),
        *("--privacy.sampling", "fixed", "--privacy.levels", "[0.1, 8, 20]"),
        *("--error.replications", 2, "--error.fresh_replications", 3),
        *("--privacy.secret_noise", "false"),
    ]


@pytest.fixture(scope="module")
def searched(cli, training, patients, _brief_baselines):
    """The folder of that search, made with the schema."""
    answer = cli(*training, "--schema", patients / "schema.yaml", "--out", patients / "run")
    assert answer.status == 0, answer.err
    return patients / "run"


@pytest.fixture(scope="session")
def read_run():
    """A run's table of trials, and its record."""
    return lambda folder: (
        pd.read_csv(folder / "results.csv"),
        json.loads((folder / "run.json").read_text(encoding="utf-8")),
    )
