"""Every job off the CPU, shortened, and the commands that use its results."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from flowdro import load_release
from flowdro.privacy.dp import baselines
from flowdro.problem.domain import Domain
from flowdro.training.devices import device_name


def brief(*groups, **others):
    keys = {f"{g}.{key}": n for g in groups for key, n in (("steps", 7), ("batch_size", 8))}
    keys |= {f"{g}.width": 4 for g in groups} | {"pretrain.epochs": 2, "pretrain.batch_size": 16}
    keys |= {"max_samples": 128} | {key.replace("__", "."): n for key, n in others.items()}
    return [f"--{key}={value}" for key, value in keys.items()]


ATTACKS = {"evaluation__steps": 2, "evaluation__samples": 8, "flow__solver": "euler"}
PANEL = {"panel__samples": 200, "panel__steps": 2}
SEARCH = ["pareto", "--search=grid", "--budget=1", "--error.fresh_replications=2"]


@pytest.fixture
def job(cli, gpu, waits, tmp_path):
    """Runs a job, which must train on the device without waiting, and gives its table."""

    def job(*words, device=gpu):
        answer = cli(*words, "--out=run")
        assert answer.status == 0, answer.err
        assert json.loads((tmp_path / "run/run.json").read_text())["device"] == device_name(device)
        assert not any(waits.values()), waits
        return pd.read_csv(tmp_path / "run/results.csv")

    return job


@pytest.fixture
def table(patients):
    return ["--data", patients / "patients.csv", "--label=ill"]


@pytest.fixture
def apply(cli, gpu, few, monkeypatch):
    """Moves new data by the run, on the device and then on the CPU, and gives both results."""
    np.savez("new.npz", x=few[0][:8], y=few[1][:8])
    used, cost = set(), Domain.cost
    monkeypatch.setattr(Domain, "cost", lambda *a: used.add(a[0].scale.device) or cost(*a))

    def apply(flag):
        for accelerator, device in (("auto", gpu), ("cpu", torch.device("cpu"))):
            used.clear()
            words = ["run", "--data=new.npz", "--out=moved.npz", "--overwrite=true", flag]
            answer = cli("apply", *words, f"--accelerator={accelerator}")
            assert answer.status == 0, answer.err
            assert used == {device}
            yield np.load("moved.npz")["x"]

    return apply


def test_attack_and_apply(job, apply, waits):
    rows = job("attack", *brief("flow", "guided", guided__gradients=2, **ATTACKS))
    risk = rows.set_index("method")["risk"]
    assert risk["pgd-l2"] > risk["clean"]
    assert waits.keys() == {"Predictor", "FlowBlock", "GuidedFlowBlock"}
    for method in ("flow", "guided-flow", "pgd-l2"):
        np.testing.assert_allclose(*apply(f"--method={method}"), atol=1e-3)


def test_defend_on_a_table(job, waits, table):
    flags = brief("flow", "robust", radius=0.3, defences="[erm,flow,lipschitz]", **ATTACKS)
    flags += ["--lipschitz.steps=3", "--lipschitz.width=8"]
    rows = job("defend", *table, *flags, "--evaluation.methods=[pgd-l2]")
    assert {"erm", "flow", "lipschitz"} <= set(rows["defence"])
    assert "MinMax" in waits


def test_privatize_and_apply(job, apply, waits):
    rows = job("privatize", *brief("flow", "minmax", radius=1, **PANEL))
    assert rows.query("mechanism != 'none'")["w2"].tolist() == pytest.approx([1] * 8, rel=0.2)
    assert "PrivacyGame" in waits
    for mechanism in ("dpm-minmax", "laplace"):
        assert not np.array_equal(*apply(f"--mechanism={mechanism}"))


@pytest.fixture
def dp_sgd(table, patients, monkeypatch):
    monkeypatch.setattr(baselines, "ROUND_STEPS", 1)
    monkeypatch.setattr(baselines, "MAX_ROUNDS", 1)
    return [
        *SEARCH,
        *table,
        f"--schema={patients / 'schema.yaml'}",
        "--space.epochs=1",
        "--space.noise_multiplier=8",
        "--space.lot_size=128",
    ]


def test_auto_keeps_a_small_linear_model_on_the_cpu(job, dp_sgd):
    assert job(*dp_sgd, device=torch.device("cpu"))["status"].tolist() == ["ok"]


def test_a_search_over_dp_sgd_and_its_release(job, cli, dp_sgd):
    rows = job(*dp_sgd, "--space.hidden=[2,4000]", "--error.metric=auc")
    assert rows["fresh_error"].between(0, 1).all()
    answer = cli("release", "run", "--epsilon=10", "--out=model")
    assert answer.status == 0, answer.err


def test_a_tuned_network_and_its_predictions(cli, table, patients, gpu):
    flags = [*table, "--schema", patients / "schema.yaml", "--epsilon=3", "--candidates=2"]
    answer = cli("tune", *flags, "--space.hidden=4000", "--space.epochs=0.1", "--out=model")
    assert answer.status == 0, answer.err
    found = []
    for accelerator in ("auto", "cpu"):
        released = load_release("model", accelerator=accelerator)
        found.append(released.predict_proba(patients / "patients.csv"))
        assert (released._network.device == gpu) == (accelerator == "auto")
    assert found[0] == pytest.approx(found[1], abs=1e-4)
