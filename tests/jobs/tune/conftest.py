from itertools import count

import numpy as np
import pytest
from randomgen import AESCounter

from flowdro.privacy.dp import noise


@pytest.fixture(autouse=True)
def _known_keys(monkeypatch):
    """So that no test passes or fails by chance."""
    keys = count()
    monkeypatch.setattr(
        noise, "secret_generator", lambda: np.random.Generator(AESCounter(key=next(keys)))
    )


@pytest.fixture(scope="session")
def tuning(patients):
    """The flags of a quick run on the patients' table, without its folder."""
    return [
        *("tune", "--data", patients / "patients.csv", "--label", "ill", "--epsilon", 8),
        *("--schema", patients / "schema.yaml", "--space.epochs", 8),
    ]


@pytest.fixture(scope="session")
def recomputed():
    """ε by the code in a folder's statement, with nothing else to go by."""

    def recomputed(folder):
        code = (folder / "privacy.md").read_text(encoding="utf-8").split("```")[1]
        assert "flowdro" not in code
        exec(code.removeprefix("python"), names := {})
        return names["epsilon"]

    return recomputed
