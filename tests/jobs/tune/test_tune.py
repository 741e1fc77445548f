import json
import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from safetensors.numpy import load_file
from torch.nn.utils import parameters_to_vector

import flowdro
from flowdro import storage
from flowdro.base import stopping
from flowdro.jobs.pareto.algorithms.dpsgd import DPSGDTraining
from flowdro.jobs.tune import run
from flowdro.jobs.tune.candidates import PublicFacts
from flowdro.jobs.tune.plan import Plan, make_plan
from flowdro.privacy.dp.sgd import dpsgd

FILES = {"weights.safetensors", "preprocessing.json", "privacy.json", "privacy.md"}


def tuned(cli, *flags, out="model"):
    answer = cli(*flags, "--out", out)
    assert answer.status == 0, answer.err
    assert not Path(f"{out}.private").exists()
    assert {path.name for path in Path(out).iterdir()} - {"wandb"} == FILES
    return json.loads(Path(out, "privacy.json").read_text(encoding="utf-8")), answer


@pytest.fixture
def five_draws(monkeypatch):
    monkeypatch.setattr("flowdro.privacy.dp.selection.Selection.draw_count", lambda self, rng: 5)


@pytest.mark.parametrize("how", ["one run", "noised scores", "public rows"])
def test_the_statement_alone_gives_the_total(cli, tuning, patients, recomputed, how):
    table = pd.read_csv(patients / "patients.csv")
    table[:100].to_csv("public.csv", index=False)
    flags = ["--candidates", 3] * (how != "one run") + ["--val_data", "public.csv"] * ("pub" in how)
    privacy, answer = tuned(cli, *tuning, *flags)
    assert 7.9 < recomputed(Path("model")) == pytest.approx(privacy["total_epsilon"], rel=1e-6)
    assert privacy["total_epsilon"] <= 8
    assert (privacy["n"], privacy["sampling"]) == (600, "poisson")
    selection = privacy["tuning"].get("selection")
    assert (selection is None) == (how == "one run") == (privacy["epsilon"] > 7.9)
    assert bool(selection and selection["score_noise"]) == (how == "noised scores")
    assert (flowdro.load_release("model").predict(table) == table["ill"]).mean() > 0.75
    assert (answer.err, re.search(r"\d s\b", answer.out)) == ("", None)
    assert "holds a release" in cli(*tuning, "--out", "model").err


def test_a_restart_keeps_the_count_and_the_finished_candidates(
    cli, tuning, five_draws, monkeypatch
):
    fit, runs = DPSGDTraining.fit, []

    def stopping_at_the_third(self, settings, *rest, start):
        runs.append(settings)
        if len(runs) == 3:
            raise stopping.Stopped
        return fit(self, settings, *rest, start=start)

    monkeypatch.setattr(DPSGDTraining, "fit", stopping_at_the_third)
    command = [*tuning, "--candidates", 3]
    assert cli(*command, "--out", "model").status == 143
    assert (Path("model.private").stat().st_mode & 0o777, [*Path("model").iterdir()]) == (0o700, [])
    plan = Plan.load(Path("model.private/checkpoints/plan.json"))
    assert "holds another run" in cli(*command, "--epsilon", 9, "--out", "model").err
    monkeypatch.setattr(Plan, "drawn", None)
    privacy, _ = tuned(cli, *command, "--overwrite")
    assert runs[:2] + runs[3:-1] == [plan.candidates[index] for index in plan.draws]
    assert privacy["settings"] == runs[-1] in [plan.finals[index] for index in plan.draws]


def test_the_best_candidate_trains_on_once_and_that_is_released(
    cli, tuning, five_draws, monkeypatch
):
    train, write, runs = dpsgd.train, run.write_release, []

    def recorded(models, data, mechanism, **options):
        before = parameters_to_vector(models[0].parameters()).tolist()
        train(models, data, mechanism, **options)
        runs.append((before, parameters_to_vector(models[0].parameters()).tolist(), mechanism))

    def stop(*arguments):
        raise stopping.Stopped

    monkeypatch.setattr(dpsgd, "train", recorded)
    monkeypatch.setattr(run, "write_release", stop)
    assert cli(*tuning, "--candidates", 3, "--out", "model").status == 143
    outcomes = sorted(Path("model.private/outcomes").glob("candidate-?.safetensors"))
    best = np.argmin([storage.TUNING.read_tensors(path)[1]["error"] for path in outcomes])
    monkeypatch.setattr(run, "write_release", write)
    privacy, _ = tuned(cli, *tuning, "--candidates", 3)
    *candidates, (start, end, final) = runs
    assert (len(candidates), start) == (5, candidates[best][1])
    assert privacy["noise_multiplier"] == final.noise_multiplier
    assert final.noise_multiplier < candidates[best][2].noise_multiplier
    released = load_file("model/weights.safetensors").values()
    assert sorted(np.concatenate([each.ravel() for each in released])) == sorted(end)


def test_a_plan_of_version_1_ends_with_its_best_candidate(cli, tuning, recomputed, monkeypatch):
    def save(plan, path):
        stored = {key: value for key, value in asdict(plan).items() if key != "finals"}
        replace(storage.TUNING, version=1).write_json(path, stored)

    monkeypatch.setattr(Plan, "save", save)
    privacy, _ = tuned(cli, *tuning, "--candidates", 3)
    assert privacy["settings"] | {"steps": privacy["steps"]} in privacy["tuning"]["candidates"]
    assert recomputed(Path("model")) == pytest.approx(privacy["total_epsilon"], rel=1e-6)


def test_the_best_score_wins_and_neighbours_differ_only_in_what_is_noised(
    cli, tuning, patients, read_wandb, monkeypatch
):
    monkeypatch.setattr(Plan, "drawn", lambda *public: Plan(*public, [0, 1, 0]))
    table = pd.read_csv(patients / "patients.csv")
    table.loc[0] = [None, "a secret", "yes"]
    table.to_csv("other.csv", index=False)
    flags = ["--candidates", 3, "--space.learning_rate", "[0.1, 100]", "--epsilon", 4]
    first, _ = tuned(cli, *tuning, *flags, out="a")
    second, answer = tuned(
        cli, *tuning, *flags, "--data", "other.csv", "--wandb.project=p", out="b"
    )
    (logged,) = read_wandb("b")
    assert {key for row in logged.history for key in row if key[0] != "_"} == {
        *("total_epsilon", "epsilon", "delta", "n")
    }
    assert "secret" not in answer.out.replace("secret number", "")
    assert Path("a/preprocessing.json").read_text() == Path("b/preprocessing.json").read_text()
    for privacy in (first, second):
        assert privacy["tuning"].pop("error") < 0.3
        del privacy["sha256"]["weights.safetensors"], privacy["settings"]
    assert first == second


def test_selection_is_chosen_only_where_it_promises_less_error():
    def selects(rows, epsilon, input_norm):
        facts = PublicFacts(rows, 1000, input_norm, {})
        return make_plan(facts, epsilon, 1e-5, None, noised=True, seed=0).selection is not None

    assert selects(50_000, 3, None)
    assert not selects(2000, 3, None)
    assert not selects(50_000, 3, 3.0)


def test_a_table_without_a_schema_gets_a_template_with_no_values(refused, tuning):
    at = tuning.index("--schema")
    message = refused(*tuning[:at], *tuning[at + 2 :], "--out", "model")
    blank = {"low": "_", "high": "_"}
    template = yaml.safe_load(message.partition("\n\n")[2])
    assert template == {"classes": ["_", "_"], "columns": {"age": blank, "smoker": blank}}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epsilon", 0], "above 0"),
        (["--candidates", 0.5], "give 1 to"),
        (["--space.noise_multiplier", 1], "ε sets the noise"),
        (["--test_data", "t.csv"], "outside ε"),
        (["--features", "sift"], "scattering or timm"),
        (["--features", "scattering"], "for images"),
    ],
)
def test_bad_input_is_refused(refused, tuning, flags, message):
    assert message in refused(*tuning, *flags, "--out", "model")


def test_a_scale_that_only_the_values_tell_is_refused(refused):
    np.savez("x.npz", x=np.arange(640.0).reshape(10, 8, 8) % 256, y=np.arange(10) % 2)
    assert "uint8" in refused(
        "tune", "--data=x.npz", "--features=scattering", "--epsilon=1", "--out", "model"
    )


def test_candidates_from_a_public_front(cli, refused, tuning, patients, recomputed, monkeypatch):
    monkeypatch.setattr("flowdro.privacy.dp.baselines.MAX_ROUNDS", 1)
    pd.read_csv(patients / "patients.csv")[::-1].to_csv("public.csv", index=False)
    search = ["pareto", *tuning[1:5], *tuning[7:9], "--data", "public.csv", "--budget", 3]
    search += [
        "--space.epochs",
        "{low: 1, high: 4}",
        "--space.noise_multiplier",
        "{low: 4, high: 8}",
    ]
    assert cli(*search, "--search", "random", "--error.fresh_replications=2", "--out=p").status == 0
    privacy, _ = tuned(cli, *tuning[:9], "--front", "p", "--candidates", 2)
    rates = pd.read_csv("p/results.csv")["learning_rate"]
    listed = [each["learning_rate"] for each in privacy["tuning"]["candidates"]]
    assert sorted(listed) == pytest.approx(sorted(rates))
    assert recomputed(Path("model")) == pytest.approx(privacy["total_epsilon"], rel=1e-6)
    shutil.rmtree("model")
    flags = ["--data", "public.csv", "--front", "p", "--out", "model"]
    assert "not public" in refused(*tuning, *flags)


def test_two_workers_on_slurm(cli, tuning, slurm, five_draws):
    flags = ["--candidates", 3, "--cluster", "slurm", "--workers", 2, "--wait"]
    assert tuned(cli, *tuning, *flags)[0]["total_epsilon"] <= 8
