"""Whole sweeps on a real SLURM of two nodes."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml

from flowdro.runs.wandb_workspace import keys_of, workspace

AWKWARD = """it's a "$HOME" `id` #1; x"""
KEY = "0123456789abcdef0123456789abcdef01234567"
LATER = ["--begin=now+1hour"]


@pytest.fixture(scope="module")
def swept(slurm, cli, states, quick, tmp_path_factory):
    """One sweep in an awkward folder, submitted twice, with room for one task on each node."""
    home = tmp_path_factory.mktemp("swept")
    fast = dict(flag[2:].split("=") for flag in quick) | {"flow.steps": 60, "flow.blocks": 2}
    fast |= {"flows": ["flow"], "evaluation.methods": ["flow+refine"], "shifts": ["any"]}
    jobs = [
        {"job": "attack", "set": fast, "grid": {"radius": [0.2, 0.4]}},
        {"job": "pareto", "set": {"budget": 4, "search": "random"}},
    ]
    brief = {"flow.steps": 2, "flow.solver": "euler", "radius": 1}
    defend = {"robust.steps": 2, "defences": ["flow"], "evaluation.steps": 2}
    defend |= {"certificate.seconds": 0, "evaluation.methods": ["pgd-l2"]}
    privatize = {"mechanisms": ["dpm-minmax"], "minmax.steps": 2, "panel.steps": 2}
    jobs += [
        {"job": "defend", "set": brief | defend},
        {"job": "privatize", "set": brief | privatize | {"panel.samples": 500}},
    ]
    scratch, out = home / f"scratch {AWKWARD}", home / AWKWARD
    cluster = {"memory": "5G", "scratch": str(scratch), "sbatch": [f"--comment={AWKWARD}"]}
    (home / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    (home / "sweep.yaml").write_text(yaml.safe_dump({"jobs": jobs}))
    command = ["sweep", "--config", home / "sweep.yaml"]
    remote = [*command, "--cluster", home / "cluster.yaml", "--out", out, "--wandb.project=p"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setenv("WANDB_API_KEY", KEY)
        first, queued = cli(*remote), states(out)
        comments = slurm("squeue", "--noheader", "--format=%k").splitlines()
        again, last = cli(*remote), cli(*remote, "--wait")
    assert last.status == 0, last.err
    return SimpleNamespace(**locals())


def test_submission_returns_at_once_and_never_doubles(swept, states):
    assert "Submitted 1 pretraining job, 5 tasks and a summary." in swept.first.out
    assert [*swept.queued.values()][1:] == ["pending"] * 6
    assert "Nothing more was submitted" in swept.again.out
    assert set(states(swept.out).values()) == {"done"}
    assert len([*swept.out.glob("logs/*_log.out")]) == 7


def test_the_tasks_use_both_nodes_after_one_pretraining(swept, slurm, job_of, until):
    array = job_of(swept.out, "pareto").partition("_")[0]
    nodes = ["sacct", "-X", "--noheader", "--format=NodeList", "--jobs", array]
    until(lambda: {*slurm(*nodes).split()} == {"127.0.0.1", "127.0.0.2"})
    logs = [log.read_text() for log in sorted(swept.out.glob("logs/*_log.out"))]
    assert sum("\nmodel " in log for log in logs) == 1
    assert len([*swept.scratch.glob("models/*/model.safetensors")]) == 1


def test_the_table_is_that_of_a_local_sweep(swept, cli, results, tmp_path, monkeypatch):
    # The shared cache may hold a model that two ranks trained, with other rounding.
    monkeypatch.setenv("FLOWDRO_CACHE", str(tmp_path / "cache"))
    assert cli(*swept.command, "--cluster", "local", "--out", "here").status == 0
    table = results(swept.out)
    pd.testing.assert_frame_equal(table, results(tmp_path / "here"), check_exact=True)
    attacks = table[table["job"] == "attack"]
    assert attacks["config.radius"].tolist() == attacks["radius"].tolist()
    assert attacks["radius"].value_counts().to_dict() == dict.fromkeys([0.2, 0.4], len(attacks) / 2)


def test_text_stays_text_and_the_key_stays_out(swept):
    assert AWKWARD in swept.comments
    assert {path.name for path in swept.home.iterdir()} == {
        *("cluster.yaml", "sweep.yaml", AWKWARD, swept.scratch.name)
    }
    files = [path for path in swept.home.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_wandb_holds_all_that_the_dashboard_names(swept, read_wandb):
    runs = {run.name: run for run in read_wandb(swept.scratch)}
    assert len(runs) == len({run.id for run in runs.values()}) == 7
    assert len({run.group for run in runs.values()}) == 1
    task = runs["attack_radius=0.4"]
    assert task.config["swept"] == {"radius": 0.4}
    assert [row["train/step"] for row in task.history if "train/step" in row] == [
        *(25, 50, 60, 85, 110, 120)
    ]
    assert task.axes["train/*"] == "train/step"

    def kind(run, key):
        row = next(row for row in runs[run].history if {key, f"{key}._type"} & row.keys())
        return row.get(f"{key}._type") or type(row[key]).__name__.replace("int", "float")

    homes = {"Sweeps": "summary", "Pareto searches": "pareto"}
    homes |= {"Defences": "defend", "Privacy mechanisms": "privatize"}
    kinds = {"MediaBrowser": "image", "WeavePanelSummaryTable": "table"}
    for section in workspace("distributed", "p", "flowdro").sections:
        for panel in section.panels:
            assert keys_of(panel)
            for key in keys_of(panel):
                found = kind(homes.get(section.name, task.name), key)
                assert found.startswith(kinds.get(type(panel).__name__, "float")), key


def test_a_failure_stops_no_other_and_status_names_it(cli, write, search, queue, states, until):
    Path("broken.py").write_text("raise ValueError('a slip in my code')")
    jobs = [
        {"job": "pareto", "config": search, "name": "good"},
        {"job": "pareto", "config": search, "name": "bad", "set": {"error.oracle": "broken.py:f"}},
    ]
    command = ["sweep", "--config", write("s.yaml", jobs=jobs), "--cluster=slurm", "--out=s"]
    assert cli(*command, "--wait").status == 1
    assert states("s") == {"good": "done", "bad": "failed", "summary": "done"}
    cause, _, log = cli("status", "s").out.partition("- bad: ")[2].partition(" (log: ")
    assert "a slip in my code" in cause
    assert "a slip in my code" in Path(log.partition(")\n")[0]).read_text()
    assert set(pd.read_csv("s/results.csv")["task"]) == {"good"}

    Path("broken.py").write_text("def f(settings): return 0.5")
    assert "Submitted 1 task and a summary" in cli(*command).out
    until(lambda: not queue())
    assert set(pd.read_csv("s/results.csv")["task"]) == {"good", "bad"}


def test_a_gpu_that_does_not_work_is_never_swapped_for_the_cpu(cli, write, watched, queue):
    cluster = write("c.yaml", gpus=1, setup=["export CUDA_VISIBLE_DEVICES="])
    config = write("s.yaml", jobs=[{"job": "attack", "set": watched}])
    answer = cli("sweep", "--config", config, "--cluster", cluster, "--out=s", "--wait")
    assert "attack: torch finds no usable cuda device" in answer.err


def test_a_large_sweep_is_split_and_cancel_ends_it_alone(cli, write, slurm, queue, states, job_of):
    other = slurm("sbatch", "--parsable", *LATER, "--wrap=true")
    cluster = write("c.yaml", sbatch=LATER, parallelism=7)
    config = write("s.yaml", jobs=[{"job": "pareto", "grid": {"seed": [*range(1003)]}}])
    command = ["sweep", "--config", config, "--cluster", cluster, "--out=s"]
    assert cli(*command).status == 0
    first, second = (job_of("s", f"pareto_seed={seed}") for seed in (1000, 1001))
    assert (first.partition("_")[2], second.partition("_")[2]) == ("1000", "0")
    assert f"afterany:{first.partition('_')[0]}" in slurm("squeue", "-h", "-o%E", "-j", second)
    assert len(queue()) == 1005

    # An element that is cancelled while it waits never shows in the accounts.
    slurm("scancel", job_of("s", "pareto_seed=5"))
    assert [name for name, state in states("s").items() if state != "pending"] == ["pareto_seed=5"]
    assert "Submitted 1 task and a summary" in cli(*command).out
    assert len(queue()) == 1005
    assert "first end them" in cli(*command, "--overwrite").err
    assert "still has jobs" in cli(*command, "--cluster=local").err

    shutil.copytree("s", "copy", symlinks=True)
    assert "has no jobs" in cli("cancel", "copy").out
    assert "Cancelled 1,004 jobs" in cli("cancel", "s").out
    assert queue() == {other}
    assert set(states("s").values()) == {"cancelled"}


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"partition": "urgnt"}, "unknown partition 'urgnt'. Did you mean 'urgent'"),
        ({"nodes": 3}, "SLURM would refuse"),
        ({"gpus": 3}, "SLURM would refuse"),
        ({"cpus": 64}, "SLURM would refuse"),
        ({"memory": "1T"}, "SLURM would refuse"),
        ({"constraint": "h100"}, "Invalid feature"),
        ({"sbatch": ["--no-such-flag"]}, "no-such-flag"),
    ],
)
def test_an_impossible_request_submits_nothing(refused, write, queue, cluster, message):
    assert message in refused("sweep", "--cluster", write("c.yaml", **cluster), "--out=s")
    assert not queue()


def test_a_refusal_midway_withdraws_the_rest(cli, write, queue, until, tmp_path, monkeypatch):
    # A site's limit on queued jobs, which lets the pretraining through and not the array.
    limit = 'grep -qs -e --array -- "$1" && { echo "error: job limit" >&2; exit 1; }'
    (tmp_path / "sbatch").write_text(f'#!/bin/sh\n{limit}\nexec {shutil.which("sbatch")} "$@"\n')
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    answer = cli("sweep", "--cluster=slurm", "--out=s")
    assert answer.status == 2
    assert "was withdrawn (sbatch says: job limit)" in answer.err
    assert not queue()
    assert not [*tmp_path.glob("s/logs/*_log.out")]
