"""The runner and the report, through their commands."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client

from benchmarks import report, tables
from benchmarks.records import RESULTS, Record, Run
from benchmarks.suites import SUITES

ROOT = Path(__file__).parents[1]
RUN = [sys.executable, "-m", "benchmarks.run", "--steps", "110"]


def run(*arguments):
    return subprocess.run([*RUN, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, timeout=300)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_failed_run_is_reported_and_the_rest_finish(tmp_path):
    result = run("--agents", "ddpg", "--tasks", "Missing-v0", "CartPole-v1", "--seeds", 3, "--out", tmp_path)
    assert result.returncode == 1 and "FAILED Run(task='Missing-v0'" in result.stderr
    record = Record.read(tmp_path / "CartPole-v1/ddpg_3.csv")
    assert record.run == Run("CartPole-v1", "ddpg", 3, 110) and record.rows[-1]["return"] >= 8
    assert "benchmarks.wrappers.SignAction" in record.notes["settings"]["env_wrapper"] and record.notes["versions"]["torch"]
    assert "| ddpg | 110 |" in (tmp_path / "results.md").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="kills a process group")
def test_a_killed_benchmark_resumes_without_repeating_a_finished_run(tmp_path):
    arguments = ["--agents", "irl", "--tasks", "Pendulum-v1", "--seeds", "0", "1", "--jobs", "1", "--out", tmp_path]
    first = tmp_path / "Pendulum-v1/irl_0.csv"
    with subprocess.Popen([*RUN, *arguments], cwd=ROOT, start_new_session=True) as process:
        wait_for(first.exists)
        os.killpg(process.pid, 9)
    before = first.read_bytes()
    assert "1 of 2 runs are already" in run(*arguments).stdout
    assert first.read_bytes() == before and first.with_name("irl_1.csv").exists()


def test_runs_on_a_dask_cluster(tmp_path):
    dask, address_file = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", address_file]
    commands = [["scheduler", "--port", "0"]] + [["worker", "--nthreads", "1", "--no-nanny"]] * 2
    with ExitStack() as stack:
        for command in commands:
            stack.callback(stack.enter_context(subprocess.Popen([*dask, *command, *local], cwd=ROOT)).kill)
            wait_for(lambda: address_file.exists() and address_file.read_text().endswith("}"))
        address = json.loads(address_file.read_text())["address"]
        client = stack.enter_context(Client(address))
        client.wait_for_workers(2, timeout=120)
        result = run(
            "--agents",
            "irl",
            "a2c",
            "--tasks",
            "Pendulum-v1",
            "Missing-v0",
            "--seeds",
            0,
            "--out",
            tmp_path,
            "--scheduler",
            address,
        )
        trained_there = client.run(lambda: "benchmarks.trial" in sys.modules)
    assert "2 of 4 runs failed" in result.stderr
    assert {path.name for path in tmp_path.glob("*/*.csv")} == {"irl_0.csv", "a2c_0.csv"}
    assert list(trained_there.values()) == [True, True]


def test_solved_means_from_then_on():
    rows = [{"steps": step, "return": value} for step, value in enumerate([-900, -190, -300, -200, -170])]
    record = Record(Run("Pendulum-v1", "irl", 0, 4), {}, rows)
    assert [tables.reached(record, for_good)["steps"] for for_good in (False, True)] == [1, 3]


def test_the_committed_report_is_that_of_the_committed_results(tmp_path):
    assert [run for name in SUITES if name != "quick" for run in SUITES[name] if not run.is_finished(RESULTS)] == []
    report.write(RESULTS, tmp_path)
    assert (tmp_path / "results.md").read_bytes() == (ROOT / "docs/results.md").read_bytes()
