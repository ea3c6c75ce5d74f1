"""The runner and the report, through their commands."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from distributed import Client

import sb3_irl
from benchmarks import leaders, report, rival, tables, trial
from benchmarks.agents import AGENTS
from benchmarks.records import RESULTS, Record, Run
from benchmarks.suites import SUITES, distinct
from benchmarks.tasks import find_task

ROOT = Path(__file__).parents[1]
RUN = [sys.executable, "-m", "benchmarks.run", "--steps", "110"]


def run(*arguments):
    return subprocess.run([*RUN, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, timeout=300)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start_dask(stack, folder, workers):
    """A scheduler on this machine: its process, and its address."""
    dask, address_file = [sys.executable, "-m", "dask"], folder / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", address_file]
    processes = []
    for command in [["scheduler", "--port", "0"]] + [["worker", "--nthreads", "1", "--no-nanny"]] * workers:
        processes.append(stack.enter_context(subprocess.Popen([*dask, *command, *local], cwd=ROOT)))
        stack.callback(processes[-1].kill)
        wait_for(lambda: address_file.exists() and address_file.read_text().endswith("}"))
    return processes[0], json.loads(address_file.read_text())["address"]


def record(task, agent, seed, returns, roughness=0.0):
    phases = {"training_roughness": roughness, "evaluation_roughness": roughness**2}
    rows = [{"steps": steps, "seconds": steps / 100, "return": value, **phases} for steps, value in returns.items()]
    return Record(Run(task, agent, seed, max(returns)), {}, rows)


def cells(table):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line.startswith("|")]
    return {row[0]: row[1:] for row in rows[2:]}


def test_a_failed_run_is_reported_and_the_rest_finish(tmp_path):
    result = run("--agents", "ddpg", "idle", "--tasks", "Missing-v0", "CartPole-v1", "--seeds", 3, "--out", tmp_path)
    assert result.returncode == 1 and "FAILED Run(task='Missing-v0'" in result.stderr
    ddpg = Record.read(tmp_path / "CartPole-v1/ddpg_3.csv")
    assert ddpg.run == Run("CartPole-v1", "ddpg", 3, 110) and [row["steps"] for row in ddpg.rows] == [110]
    assert "benchmarks.wrappers.SignAction" in ddpg.notes["settings"]["env_wrapper"]
    assert ddpg.notes["versions"]["sb3-irl"] == sb3_irl.__version__
    table = cells((tmp_path / "results.md").read_text(encoding="utf-8"))
    assert table["ddpg"][:2] == ["110", f"{ddpg.rows[0]['return']:.0f}"] and table["idle"][:2] == ["0", "10"]


def test_the_recorded_figures_are_those_of_the_final_policy(tmp_path):
    job = Run("Pendulum-v1", "irl", 0, 60)
    (row,) = trial.train(job, tmp_path).rows
    played = sb3_irl.metrics.evaluate(sb3_irl.IRL.load(job.path(tmp_path, ".zip")), gym.make(job.task))
    assert [row["return"], row["evaluation_roughness"]] == pytest.approx([played.mean_return, played.roughness], rel=0.02)


def test_the_idle_agent_applies_no_torque():
    env, total = gym.make("Pendulum-v1"), 0
    for seed in range(1000, 1010):
        env.reset(seed=seed)
        total += sum(env.step(np.zeros(1, np.float32))[1] for _ in range(200))
    (row,) = trial.train(Run("Pendulum-v1", "idle", 0, 0)).rows
    assert (row["steps"], row["return"], row["evaluation_roughness"]) == (0, pytest.approx(total / 10), 0)


def test_irl_is_bare_and_is_told_the_motors_step():
    probe = {"policy": "MlpPolicy", "env_wrapper": ["benchmarks.wrappers.Probe"]}
    assert AGENTS["irl"].settings(find_task("MountainCarContinuous-v0")) == probe
    assert AGENTS["irl"].settings(find_task("motor-currents")) == probe | {"dt": 1e-4}


def test_costly_tasks_are_evaluated_seldom_and_a_long_run_serves_for_a_short_one():
    assert find_task("dmc-walker-run").checkpoints(50_000) == [25_000, 50_000]
    assert find_task("Ant-v4").checkpoints(300_000) == list(range(50_000, 300_001, 50_000))
    runs = distinct(SUITES["long"] + SUITES["locomotion"])
    assert [run.steps for run in runs if (run.task, run.agent) == ("Ant-v4", "irl")] == [300_000, 50_000, 50_000]


def test_a_control_suite_episode_is_seeded_and_ends_by_truncation():
    pytest.importorskip("dm_control")
    env = find_task("dmc-pendulum-swingup").make()
    first, other, again = (env.reset(seed=seed)[0] for seed in (1, 2, 1))
    assert first.dtype == np.float32 and first.tolist() == again.tolist() != other.tolist()
    ends = [env.step(np.zeros(1, np.float32))[2:4] for _ in range(500)]
    assert ends == [(False, False)] * 499 + [(False, True)]
    assert env.unwrapped.plant.physics.time() == pytest.approx(500 * env.unwrapped.dt)


def test_the_motor_reads_amperes_and_trips_and_repeats_with_its_seed():
    pytest.importorskip("gym_electric_motor")
    env, starts = find_task("motor-currents").make(), []
    for _ in range(2):
        env.reset(seed=1)
        starts.append(env.reset()[0].tolist())
    _, reward, _, _, info = env.step(np.zeros(2))
    # The motor's own reward is the mean error as a share of the range of ±400 A.
    assert info["readings"] == {"trips": False, "violations": False, "current_error": pytest.approx(-800 * reward)}
    assert starts[0] == starts[1]
    while not (step := env.step(np.ones(2)))[2]:
        assert not step[4]["readings"]["trips"]
    assert step[4]["readings"]["trips"]


def test_the_rivals_projection_keeps_the_mean_inside_its_bins():
    values, masses = torch.tensor([[0.25], [-7], [5]]).expand(3, rival.BINS), torch.full((3, rival.BINS), 1 / rival.BINS)
    expected = torch.zeros(3, rival.BINS)
    expected[0, 26], expected[0, 27], expected[1, 0], expected[2, 50] = 0.75, 0.25, 1, 1
    torch.testing.assert_close(rival.project(values, masses), expected)


class Aim(gym.Env):
    """One step, in which the best action is half the observation."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.aim = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.aim, {}

    def step(self, action):
        return self.aim, -float(abs(action[0] - self.aim[0] / 2)), True, False, {}


def test_the_rival_learns_and_is_saved_whole(tmp_path):
    rival.CategoricalSAC("MlpPolicy", Aim(), learning_starts=300, seed=0).learn(1_300).save(tmp_path / "rival")
    loaded = rival.CategoricalSAC.load(tmp_path / "rival")
    assert loaded.predict(np.float32([[-0.8], [0.6]]), deterministic=True)[0][:, 0] == pytest.approx([-0.4, 0.3], abs=0.2)
    torch.testing.assert_close(loaded.policy.critic.second.norm(dim=1), torch.ones(rival.WIDTH))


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
    with ExitStack() as stack:
        _, address = start_dask(stack, tmp_path, workers=2)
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


def test_a_lost_scheduler_is_named_and_the_report_is_still_written(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "3s")
    record("Pendulum-v1", "ppo", 0, {110: -1234}).write(tmp_path)
    with ExitStack() as stack:
        scheduler, address = start_dask(stack, tmp_path, workers=0)
        arguments = [
            "--agents",
            "ppo",
            "--tasks",
            "Pendulum-v1",
            "--seeds",
            "0",
            "1",
            "--out",
            tmp_path,
            "--scheduler",
            address,
        ]
        process = stack.enter_context(subprocess.Popen([*RUN, *arguments], cwd=ROOT, stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        with Client(address) as client:
            wait_for(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        scheduler.kill()
        errors = process.communicate(timeout=120)[1]
    assert f"Lost the Dask scheduler at {address}" in errors and "1 of 2 runs failed" in errors
    assert "Traceback" not in errors
    assert cells((tmp_path / "results.md").read_text(encoding="utf-8"))["ppo"][1] == "-1234"


def test_the_leaders_tables_hold_what_ran_and_nothing_else(tmp_path):
    for result in [
        record("dmc-walker-run", "idle", 0, {0: 20}),
        record("dmc-walker-run", "irl", 0, {25_000: 1, 50_000: 500}, 0.1),
        record("dmc-walker-run", "irl", 1, {50_000: 700}, 0.1),
        record("dmc-walker-run", "sac-categorical", 0, {50_000: 400}, 0.3),
        record("dmc-fish-swim", "idle", 0, {0: 60}),
        record("dmc-fish-swim", "irl", 0, {50_000: 200}, 0.1),
        record("dmc-finger-spin", "idle", 0, {0: 0}),
        record("Ant-v4", "irl", 0, {50_000: 3842, 300_000: 6000}),
    ]:
        result.write(tmp_path)
    results = report.load(tmp_path)
    assert cells(leaders.control_suite(results)) == {
        "dmc-fish-swim": ["60", "200", "200", "", "80", "205", "514", "", ""],
        "dmc-walker-run": ["20", "500, 700", "600", "400", "111", "723", "693", "3.00", "9.00"],
        "Mean of 2": ["40", "", "400", "", "96", "464", "604", "", ""],
    }
    assert cells(leaders.mujoco(results)) == {"Ant-v4": ["3842", "3842", "1921", "2.00"]}
    assert cells(leaders.long_runs(results)) == {"Ant-v4": ["6000", "6000", "3942", "3532", "5734"]}
    report.write(tmp_path, tmp_path)
    assert "finger-spin" not in (tmp_path / "results.md").read_text(encoding="utf-8")


def test_the_race_lists_every_peer_that_reaches_the_goal_strongest_first():
    ends = {"irl": {500: -150}, "sac": {5000: -150}, "a2c": {9000: -900}, "crossq": {2000: -150}}
    table = cells(tables.race({name: [record("Pendulum-v1", name, 0, returns, 0.1)] for name, returns in ends.items()}))
    assert [(name, row[1]) for name, row in table.items()] == [
        ("irl", "500"),
        ("crossq", "2000 (4.0x)"),
        ("sac", "5000 (10.0x)"),
    ]


def test_solved_means_from_then_on():
    rows = [{"steps": step, "return": value} for step, value in enumerate([-900, -190, -300, -200, -170])]
    result = Record(Run("Pendulum-v1", "irl", 0, 4), {}, rows)
    assert [tables.reached(result, for_good)["steps"] for for_good in (False, True)] == [1, 3]


def test_the_committed_report_is_that_of_the_committed_results(tmp_path):
    planned = {run.path(RESULTS) for suite in SUITES.values() for run in suite}
    assert [path for path in RESULTS.glob("*/irl*.csv") if path not in planned] == []
    report.write(RESULTS, tmp_path)
    assert (tmp_path / "results.md").read_bytes() == (ROOT / "docs/results.md").read_bytes()
