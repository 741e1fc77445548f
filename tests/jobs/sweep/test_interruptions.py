"""Jobs on a real SLURM that are preempted, reach their limits and are killed."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch

import flowdro
from flowdro import storage
from flowdro.privacy.dp import baselines


@pytest.fixture
def one_thread():
    """Results are equal to the last bit only at an equal number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def saved_step(run):
    (checkpoint,) = Path(run).glob("checkpoints/[!.]*.ckpt")
    return torch.load(checkpoint)["global_step"]


def status_of(run):
    return json.loads(Path(run, "run.json").read_text())["status"]


@pytest.mark.usefixtures("one_thread")
def test_an_attack_outlives_preemption_its_limit_and_kill_9(
    cli, write, watched, slurm, queue, states, job_of, lines, until, results, read_wandb, tmp_path
):
    watched["evaluation"] |= {"batch_size": 90, "methods": ["flow+refine", "net.py:noting"]}
    # Steps are counted by calls of the model, of which a gated flow makes more.
    watched["flow"]["gated"] = False
    config, run = write("a.yaml", radius=0.3, **watched), tmp_path / "s/tasks/attack"
    assert cli("attack", "--config", config, "--out", "whole").status == 0
    (tmp_path / "batches").rename("whole-batches")
    sweep = write("s.yaml", jobs=[{"job": "attack", "config": config}])
    command = ["sweep", "--config", sweep, "--cluster=slurm", "--out=s", "--wandb.project=p"]

    def attempts():
        return Counter(pid for (pid,) in lines("steps-0"))

    def training(attempt):
        until(lambda: len(attempts()) == attempt and [*attempts().values()][-1] >= 3)

    (tmp_path / "slow").touch()
    assert cli(*command).status == 0
    job = job_of("s", "attack")
    training(1)
    slurm("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    until(lambda: states("s")["attack"] == "pending")
    assert saved_step(run) == sum(attempts().values())

    training(2)
    slurm("scancel", "--signal=USR2", job)
    until(lambda: states("s")["attack"] == "pending")
    assert saved_step(run) == sum(attempts().values())

    training(3)
    os.kill(int([*attempts()][-1]), signal.SIGKILL)
    until(lambda: not queue())
    until(lambda: "attack: it was killed by signal 9" in cli("status", "s").out)

    # The limit comes again in the middle of an evaluation, of which no batch is then repeated.
    (tmp_path / "slow").rename("closed")
    assert cli(*command).status == 0
    until((tmp_path / "waiting").exists)
    slurm("scancel", "--signal=USR2", job := job_of("s", "attack"))
    until(lambda: "Asked to stop" in (tmp_path / f"s/logs/{job}_0_log.out").read_text())
    (tmp_path / "closed").unlink()
    assert cli(*command, "--wait").status == 0
    assert lines("batches") == lines("whole-batches")
    assert len(lines("batches")) == 4
    whole = tmp_path / "whole"
    pd.testing.assert_frame_equal(results(run), results(whole), check_exact=True)
    for name in ("curves.csv", "flows/radius-0.3.safetensors"):
        assert (run / name).read_bytes() == (whole / name).read_bytes()
    assert len(results(tmp_path / "s")) == len(results(whole))
    assert len({logged.id for logged in read_wandb(run)} - {""}) == 1


@pytest.mark.usefixtures("one_thread")
def test_a_search_ends_under_a_limit_shorter_than_a_trial(
    cli, write, watched, slurm, queue, job_of, lines, until, results, tmp_path, monkeypatch
):
    space = {"epochs": 10, "lot_size": 32, "clip": 1, "noise_multiplier": 2, "optimizer": "adam"}
    search = {"data": "digits", "max_samples": 128, "model": watched["model"], "budget": 1}
    search |= {"search": "grid", "space": space | {"learning_rate": [0.1, 0.2]}}
    config = write("p.yaml", **search, error={"replications": 1, "fresh_replications": 2})
    with (tmp_path / "net.py").open("a") as file:
        file.write("from flowdro.privacy.dp import baselines\nbaselines.ROUND_STEPS = 1\n")
    monkeypatch.setattr(baselines, "ROUND_STEPS", 1)
    assert cli("pareto", "--config", config, "--out=whole").status == 0

    (tmp_path / "slow").write_text("descend")
    sweep = write("s.yaml", jobs=[{"job": "pareto", "config": config}])
    assert cli("sweep", "--config", sweep, "--cluster=slurm", "--out=s").status == 0
    slurm("scancel", job_of("s", "summary"))
    until(lambda: len(lines("steps-0")) >= 3)
    slurm("scancel", "--signal=USR2", job := job_of("s", "pareto"))
    until(lambda: "stopped at step" in (tmp_path / f"s/logs/{job}_0_log.out").read_text())
    (tmp_path / "slow").unlink()
    (saved,) = tmp_path.glob("s/tasks/pareto/checkpoints/progress/trial-0-*/*.safetensors")
    assert storage.TRIAL_PROGRESS.read_tensors(saved)[1]["steps"] == len(lines("steps-0")) < 40

    until(lambda: not queue())
    resumed, whole = results(tmp_path / "s/tasks/pareto"), results(tmp_path / "whole")
    pd.testing.assert_frame_equal(resumed, whole, check_exact=True)
    assert whole["status"].tolist() == ["ok"]
    assert not saved.exists()


def test_two_nodes_train_one_flow(
    cli, write, slurm, queue, job_of, until, results, digits, tmp_path
):
    settings = {"flow.steps": 800, "evaluation.steps": 3, "trainer.checkpoint_seconds": 1}
    settings |= {"objective": "error", "radius": 0.5, "flows": ["flow"], "certificate.seconds": 0}
    settings |= {"evaluation.methods": ["flow+refine"], "shifts": ["any"]}
    sweep = write("s.yaml", jobs=[{"job": "attack", "set": settings}])
    cluster, run = write("c.yaml", nodes=2, scratch="scratch"), tmp_path / "s/tasks/attack"
    command = ["sweep", "--config", sweep, "--cluster", cluster, "--out=s"]
    assert cli(*command).status == 0
    until(lambda: any(run.glob("checkpoints/[!.]*.ckpt")))
    slurm("scancel", "--signal=USR2", job_of("s", "attack"))
    answer = cli(*command, "--wait")
    assert answer.status == 0, answer.err
    for rank in (0, 1):
        log = (tmp_path / f"s/logs/{job_of('s', 'attack')}_{rank}_log.out").read_text()
        assert log.count("block1 stopped at step") == 1
        assert ("flow+refine" in log) == (rank == 0)

    (model,) = tmp_path.glob("scratch/models/*/model.safetensors")
    for fit in (model, run / "checkpoints/radius-0.5-block1.safetensors"):
        first, second = storage.FITTED_WEIGHTS.read_tensors(fit)[1]["ranks"]
        assert (first["node"], second["node"]) == ("127.0.0.1", "127.0.0.2")
        assert first["weights"] == second["weights"]

    # Calibration would hide a multiplier that had missed the radius in training.
    curves = pd.read_csv(run / "curves.csv").query("name == 'w2'")
    assert curves["step"].tolist() == [*range(25, 801, 25)]
    assert curves["value"].tail(8).mean() == pytest.approx(0.5, rel=0.03)
    flow = results(run).set_index("method").loc["flow"]
    assert flow["own_w2"] == pytest.approx(0.5, rel=0.1)

    x, y = digits["test"]
    moved = flowdro.load(run / "flows/radius-0.5.safetensors")(x, y)
    distance = (moved - x).square().sum().div(len(x)).sqrt().item()
    assert flow["own_w2"] == pytest.approx(distance, rel=1e-5)
    outcome, _ = storage.ATTACK_RESULT.read_tensors(run / "outcomes/radius-0.5/flow.safetensors")
    assert outcome["label"].bincount().tolist() == y.bincount().tolist()


def test_a_search_outlives_its_driver_and_a_worker(
    cli, write, search, slurm, queue, states, job_of, lines, until, tmp_path
):
    # The driver and one worker fill a node.
    cluster = write("c.yaml", memory="4G")
    command = ["pareto", "--config", search, "--budget=12", "--cluster", cluster, "--workers=2"]
    command += ["--out=p"]

    def drivers():
        return [int(pid) for job, pid, _ in lines("started") if job == job_of("p", "driver")]

    (tmp_path / "closed").touch()
    assert "will start 2 workers" in cli(*command).out
    until(lambda: len(lines("begun")) == 2)
    assert "Nothing more was submitted" in cli(*command).out
    assert "Trials: 0 ended (0 failed), and 2 open" in cli("status", "p").out

    slurm("scancel", "--signal=USR2", job_of("p", "driver"))
    until(lambda: len(drivers()) == 2 and status_of("p") == "running")
    os.kill(drivers()[-1], signal.SIGKILL)
    until(lambda: states("p")["driver"] == "failed")
    (lost, victim, _), (kept, survivor, _) = lines("begun")
    os.kill(int(victim), signal.SIGKILL)

    # With no driver, the other worker still finishes its own trial and the dead one's.
    (tmp_path / "closed").unlink()
    until(lambda: len(lines("ended")) == 2)
    assert [line[:2] for line in lines("ended")] == [[kept, survivor], [lost, survivor]]

    answer = cli(*command, "--wait")
    assert answer.status == 0, answer.err
    table = pd.read_csv("p/results.csv")
    assert table["trial"].tolist() == [*range(12)]
    assert table["error"].tolist() == (table["noise"] / 100).tolist()
    runs = 1 + 2 * table["fresh_error"].notna()
    wanted = dict(zip(table["noise"].astype(str), runs, strict=True))
    assert Counter(noise for noise, _, _ in lines("ended")) == wanted
    assert {node for _, _, node in lines("begun")} == {"127.0.0.1", "127.0.0.2"}
    assert len({pid for _, pid, _ in lines("begun")}) <= 3
    assert not queue()
