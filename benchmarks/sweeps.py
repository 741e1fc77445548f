"""How long a large sweep takes to submit and to look at, beside submitit and squeue on their own.

    python benchmarks/sweeps.py [--tasks 1000] [--partition NAME]

It needs SLURM. No job runs: all are told to begin in a day, and are cancelled afterwards.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from harness import parser_for, verdict

# The same number of jobs with nothing checked, recorded or merged.
BARE = """
import submitit, sys
executor = submitit.SlurmExecutor(sys.argv[1])
executor.update_parameters(job_name=sys.argv[2], partition=sys.argv[4] or None, wckey=None,
                           additional_parameters={"begin": "now+1day"})
executor.map_array(abs, range(int(sys.argv[3])))
"""


def seconds(*command: object) -> float:
    """The time that a command takes as a user sees it, its start-up included."""
    started = time.perf_counter()
    subprocess.run([*map(str, command)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def measure(folder: Path, tasks: int, partition: str | None) -> dict[str, float]:
    """One round of each command."""
    grid = {"radius": [0.1 * step for step in range(1, 11)], "seed": [*range(tasks // 10)]}
    sweep, cluster, out = folder / "sweep.yaml", folder / "cluster.yaml", folder / "out"
    sweep.write_text(yaml.safe_dump({"jobs": [{"job": "attack", "grid": grid}]}))
    cluster.write_text(yaml.safe_dump({"partition": partition, "sbatch": ["--begin=now+1day"]}))
    flowdro, name = [sys.executable, "-m", "flowdro"], f"bare-{folder.name}"
    submit = [*flowdro, "sweep", "--config", sweep, "--cluster", cluster, "--out", out]
    bare = [sys.executable, "-c", BARE, folder / "bare", name, tasks, partition or ""]
    try:
        return {
            "flowdro sweep": seconds(*submit),
            "flowdro sweep, again": seconds(*submit),
            "flowdro status": seconds(*flowdro, "status", out),
            "bare submitit": seconds(*bare),
            "bare squeue": seconds("squeue", "--array", f"--name={name}"),
        }
    finally:
        subprocess.run([*flowdro, "cancel", str(out)], capture_output=True, check=False)
        subprocess.run(["scancel", f"--name={name}"], check=False)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--partition")
    options, rounds = parser.parse_args(), []
    if options.quick:
        options.tasks = 10
    for _ in range(1 if options.quick else 3):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            rounds.append(measure(Path(folder).resolve(), options.tasks, options.partition))
    median = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    for name, value in median.items():
        print(f"{name:<24}{value:6.2f} s")
    print(f"submission / bare submitit: {median['flowdro sweep'] / median['bare submitit']:.1f}")
    verdict(f"seconds to submit {options.tasks} tasks", median["flowdro sweep"], most=15)
    verdict("seconds for their status", median["flowdro status"], most=3)


if __name__ == "__main__":
    main()
