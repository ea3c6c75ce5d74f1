"""Run a suite, or any agents on any tasks, on local cores or a Dask cluster. Finished runs are skipped."""

import argparse
import logging
import multiprocessing
import os
import sys
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from itertools import product
from pathlib import Path

from tqdm import tqdm

from benchmarks.agents import AGENTS
from benchmarks.records import Record, Run
from benchmarks.suites import SUITES, distinct


def train(run: Run, models: Path | None) -> Record:
    """Import the zoo in the worker alone."""
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    from benchmarks import trial

    return trial.train(run, models)


def train_apart(run: Run, models: Path | None) -> Record:
    """Give a run its own process: it pays for its own compilation, and its crash ends no other run."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(train, run, models).result()


def collect(futures: dict[Future[Record], Run], out: Path) -> None:
    """Write each result as it comes, and print each failure."""
    try:
        for future in tqdm(as_completed(futures), total=len(futures), unit="run"):
            if future.cancelled():
                continue
            if error := future.exception():
                tqdm.write(f"FAILED {futures[future]}: {error!r}", sys.stderr)
            elif not futures[future].is_finished(out):  # another command may have written a longer run meanwhile
                future.result().write(out)
    finally:
        for future in futures:
            future.cancel()


def run_here(runs: list[Run], out: Path, models: Path | None, jobs: int | None) -> None:
    # Where processes are forked from a server, the libraries are then imported once for all runs.
    multiprocessing.set_forkserver_preload(["benchmarks.trial", "torch._dynamo"])
    threads = ThreadPoolExecutor(jobs)
    collect({threads.submit(train_apart, run, models): run for run in runs}, out)


def run_on_cluster(runs: list[Run], out: Path, models: Path | None, scheduler: str) -> None:
    from distributed import Client

    try:
        client = Client(scheduler)
    except (OSError, ValueError) as error:
        print(f"Cannot reach a Dask scheduler at {scheduler}: {error}", file=sys.stderr)
        return
    with client:
        cluster = client.get_executor(pure=False)
        collect({cluster.submit(train, run, models): run for run in runs}, out)
        if client.status != "running":
            logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it would log its failure to reconnect
            print(f"Lost the Dask scheduler at {scheduler}. The finished runs are kept.", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, help="with a suite: keep these only")
    parser.add_argument("--tasks", nargs="+", help="Gymnasium ids or names that tasks.py knows; with a suite: keep these only")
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
    runs = distinct(runs)
    pending = [run for run in runs if not run.is_finished(args.out)]
    print(f"{len(runs) - len(pending)} of {len(runs)} runs are already in {args.out}", flush=True)
    if args.scheduler:
        run_on_cluster(pending, args.out, args.models, args.scheduler)
    else:
        run_here(pending, args.out, args.models, args.jobs)
    from benchmarks import report  # not at the top, where every worker would pay for it

    report.write(args.out, args.out)
    if failures := sum(not run.is_finished(args.out) for run in pending):
        sys.exit(f"{failures} of {len(runs)} runs failed; the same command tries them again")


if __name__ == "__main__":
    main()
