"""Seconds from construction to a goal, each learner at its own defaults and in its own process."""

import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.racer import RLTOOLS
from benchmarks.studies.deployment import Rows

IRL, PEERS = "sb3_irl.IRL", ("stable_baselines3.SAC", "sb3_contrib.CrossQ", "sbx.SAC")
#: Tasks on which speed was not tuned, and their goals.
GOALS = {"InvertedPendulum-v5": 950, "InvertedDoublePendulum-v5": 9_000, "Reacher-v5": -6, "Pusher-v5": -40}
#: A racer gives up after so many seconds.
LIMIT = 120


def _race(algorithm: str, task: str, goal: float, seed: int, threads: int = 1, limit: float = LIMIT) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.racer", json.dumps([algorithm, task, goal, seed, limit])]
    variables = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    figures = json.loads(subprocess.check_output(command, env=variables, text=True).splitlines()[-1])
    return {"task": task, "algorithm": algorithm, "threads": threads, "seed": seed, **figures}


def sprint(models: Path) -> Rows:
    """Pendulum beside RLtools, on one thread and on all."""
    for threads, seed, algorithm in product((1, os.process_cpu_count() or 1), range(5), (IRL, RLTOOLS)):
        yield _race(algorithm, "Pendulum-v1", -200, seed, threads, 20)


def goals(models: Path) -> Rows:
    """Four other tasks beside the SB3 family."""
    for seed, (task, goal), algorithm in product(range(3), GOALS.items(), (IRL, *PEERS)):
        yield _race(algorithm, task, goal, seed)
