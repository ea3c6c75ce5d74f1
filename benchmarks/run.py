"""Run a suite, or any agents on any tasks, on local cores or a Dask cluster. Finished runs are skipped."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from itertools import product
from pathlib import Path

from tqdm import tqdm

from benchmarks.agents import AGENTS
from benchmarks.records import Record, Run
from benchmarks.suites import SUITES


def train(run: Run, models: Path | None) -> Record:
    """Import the learning libraries in the worker alone."""
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    from benchmarks import trial

    return trial.train(run, models)


def train_apart(run: Run, models: Path | None) -> Record:
    """Give a run its own process: it pays for its own compilation, and its crash ends no other run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(train, run, models).result()


def execute(runs: list[Run], out: Path, models: Path | None, jobs: int | None, scheduler: str | None) -> int:
    """Carry out the unfinished runs, and return how many failed."""
    pending = [run for run in runs if not run.is_finished(out)]
    print(f"{len(runs) - len(pending)} of {len(runs)} runs are already in {out}")
    executor: Executor
    if scheduler:
        from distributed import Client

        client = Client(scheduler)
        executor, work = client.get_executor(pure=False), train
    else:
        executor, work = ThreadPoolExecutor(jobs), train_apart
    futures = {executor.submit(work, run, models): run for run in pending}
    failures = 0
    try:
        for future in tqdm(as_completed(futures), total=len(futures), unit="run"):
            if error := future.exception():
                failures += 1
                tqdm.write(f"FAILED {futures[future]}: {error!r}", sys.stderr)
            else:
                future.result().write(out)
    finally:
        for future in futures:
            future.cancel()
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, help="with a suite: keep these only")
    parser.add_argument("--tasks", nargs="+", help="Gymnasium ids or names from tasks.py; with a suite: keep these only")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="without a suite (default: 0 to 4)")
    parser.add_argument("--steps", type=int, default=10_000, help="without a suite (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="folder for results and report (default: %(default)s)")
    parser.add_argument("--models", type=Path, help="keep the final models in this folder")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="local processes (default: one a core)")
    parser.add_argument("--scheduler", help="address of a Dask scheduler, to use in place of local cores")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    if args.suites:
        runs = [run for suite in args.suites for run in SUITES[suite]]
        runs = [run for run in runs if run.agent in (args.agents or AGENTS) and run.task in (args.tasks or [run.task])]
    elif args.agents and args.tasks:
        runs = [Run(*choice, args.steps) for choice in product(args.tasks, args.agents, args.seeds)]
    else:
        parser.error("give a suite, or both --agents and --tasks")
    runs = list(dict.fromkeys(runs))
    failures = execute(runs, args.out, args.models, args.jobs, args.scheduler)
    from benchmarks import report  # not at the top, where every worker would pay for it

    report.write(args.out, args.out)
    if failures:
        sys.exit(f"{failures} of {len(runs)} runs failed; the same command tries them again")


if __name__ == "__main__":
    main()
