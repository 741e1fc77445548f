"""The mechanism on the page on extending, added just as the page says."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flowdro.privacy.mechanisms
from flowdro.jobs.privatize.config import PrivatizeConfig
from flowdro.privacy.mechanisms.registry import MECHANISMS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "extending.md"


@pytest.fixture
def sign_noise(tmp_path, monkeypatch):
    section = PAGE.read_text().split("## A privacy mechanism\n")[1]
    module, registration = re.findall(r"```py\n(.*?)```", section, re.S)[:2]
    (tmp_path / "sign_noise.py").write_text(module)
    folders = [*flowdro.privacy.mechanisms.__path__, str(tmp_path)]
    monkeypatch.setattr(flowdro.privacy.mechanisms, "__path__", folders)
    exec(registration, {"MECHANISMS": MECHANISMS})
    yield MECHANISMS["sign"]
    MECHANISMS.data.pop("sign")
    del sys.modules["flowdro.privacy.mechanisms.sign_noise"]


def test_one_module_and_one_line_add_a_mechanism(sign_noise, cli, digits):
    assert "sign" not in PrivatizeConfig().mechanisms
    brief = ["--pretrain.epochs=2", "--panel.samples=300", "--panel.steps=2"]
    answer = cli("privatize", *brief, '--mechanisms=["sign"]', "--radius=1", "--out=run")
    assert answer.status == 0, answer.err

    rows = pd.read_csv("run/results.csv").query("mechanism == 'sign'")
    assert rows["adversary"].tolist() == ["fixed", "retrained"]
    assert rows["w2"].tolist() == pytest.approx([1, 1], rel=0.01)
    assert rows["epsilon"].isna().all()
    report = Path("run/report.html").read_text()
    assert sign_noise.description in report
    assert "Sign noise has no formal ε" in report
    assert "sign" in json.loads(Path("run/run.json").read_text())["headline"]

    # Mid-grey images are clamped nowhere, so every pixel moves by the saved step.
    np.savez("new.npz", x=np.full_like(digits["test"][0].numpy(), 0.5))
    answer = cli("apply", "run", "--mechanism=sign", "--data=new.npz", "--out=released.npz")
    assert answer.status == 0, answer.err
    assert "Sign noise has no formal ε" in answer.out
    steps = np.abs(np.load("released.npz")["x"] - 0.5)
    assert np.ptp(steps) < 1e-6
    assert 1 / 8 < steps.mean() < 1 / 4
