"""Seconds from construction to a goal, each learner at its own defaults and in its own process."""

import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.racer import RLTOOLS
from benchmarks.studies.deployment import Rows

IRL, PEERS = "sb3_irl.IRL", ("stable_baselines3.SAC", "sb3_contrib.CrossQ", "sbx.SAC")
PENDULUM, ROOT = ("Pendulum-v1", -200), Path(__file__).parents[2]
#: The last release, and its commit.
RELEASE = "0.2.0", "64f5322"
#: Tasks on which speed was not tuned, and their goals.
GOALS = {"InvertedPendulum-v5": 950, "InvertedDoublePendulum-v5": 9_000, "Reacher-v5": -6, "Pusher-v5": -40}
#: A racer gives up after so many seconds.
LIMIT = 120


def _race(
    algorithm: str, task: str, goal: float, seed: int, limit: float, threads: int = 1, n_envs: int = 1, folder: Path = ROOT
) -> dict[str, Any]:
    """A package in `folder` takes the place of an installed one."""
    command = [sys.executable, "-m", "benchmarks.racer", json.dumps([algorithm, task, goal, seed, limit, n_envs])]
    variables = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)) | {"PYTHONPATH": str(ROOT)}
    figures = json.loads(subprocess.check_output(command, cwd=folder, env=variables, text=True).splitlines()[-1])
    return {"task": task, "algorithm": algorithm, "threads": threads, "seed": seed, **figures}


def sprint(models: Path) -> Rows:
    """Pendulum beside RLtools, on one thread and on all."""
    for threads, seed, algorithm in product((1, os.process_cpu_count() or 1), range(5), (IRL, RLTOOLS)):
        yield _race(algorithm, *PENDULUM, seed, 20, threads)


def goals(models: Path) -> Rows:
    """Four other tasks beside the last release and the SB3 family."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE[1], "sb3_irl"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        for seed, (task, goal) in product(range(3), GOALS.items()):
            yield _race(IRL, task, goal, seed, LIMIT)
            yield _race(IRL, task, goal, seed, LIMIT, folder=Path(folder)) | {"algorithm": f"{IRL} {RELEASE[0]}"}
            yield from (_race(peer, task, goal, seed, LIMIT) for peer in PEERS)


def parallel(models: Path) -> Rows:
    """Pendulum with many environments at once, beside PPO."""
    for seed, (algorithm, n_envs) in product(range(3), [*product([IRL], (1, 8, 64, 1_024)), ("stable_baselines3.PPO", 8)]):
        yield _race(algorithm, *PENDULUM, seed, 60, n_envs=n_envs) | {"algorithm": f"{algorithm}, {n_envs} at once"}
