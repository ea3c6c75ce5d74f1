"""Learning on the plant itself: logs, a guide, a box, overrides, and the plant's own clock."""

import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.callbacks import CheckpointCallback, ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_irl import IRL, Controller
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.core.fence import Fence
from sb3_irl.core.mlp import Architecture
from sb3_irl.metrics import evaluate, play
from tests.problems import Counter, Sampled, Tank, agitate, sample_paths, tiny, weights

CEILING = spaces.Box(-np.inf, np.float32([0.6, np.inf]))


def proportional(observation):
    return 3 * (observation[1] - observation[0])


def episode(length=5, **changes):
    steps, last = np.arange(length + 1.0), np.arange(length) == length - 1
    fields = {"observations": steps[:, None], "actions": steps[1:, None] / 10, "rewards": steps[1:]}
    return fields | {"terminations": last, "truncations": np.zeros(length, bool)} | changes


def test_a_minari_dataset_teaches_before_the_plant_is_touched(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, random = minari.DataCollector(Tank()), np.random.default_rng(0)
    for seed in range(12):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            action = np.float32([proportional(observation) + random.normal(0, 0.2)]).clip(-1, 1)
            observation, _, _, over, _ = env.step(action)
    with pytest.warns(UserWarning):
        dataset = env.create_dataset("tank/noisy-v0")
    plant = Tank()
    model = IRL("MlpPolicy", plant, seed=0).learn_from(dataset, 600)
    assert not plant.levels and model.experience == 600
    assert evaluate(model, Tank()).mean_return > 96
    model.learn(200)
    assert max(map(abs, plant.levels)) < 0.8


@pytest.mark.parametrize("n_envs", [1, 3])
def test_logs_are_stored_as_paths_with_the_actions_that_took_effect(n_envs):
    model = tiny(DummyVecEnv([lambda: Counter(5)] * n_envs), delay=1).learn_from([episode(5), episode(7)], 0)
    paths = sample_paths(model, 3, 1.0)
    first, last = paths.observation[:, 0], paths.last_observation[:, 0]
    assert_array_equal(paths.path_reward, (last * (last + 1) - first * (first + 1)) / 2)
    assert_allclose(paths.last_action[:, 0], (last - 1) / 10, atol=1e-6)
    assert set(last[paths.path_discount == 0]) == {5, 7}


def test_new_logs_take_the_place_of_the_oldest():
    model = tiny(Counter(5), buffer_size=10).learn_from([episode(7)], 0).learn_from([episode(5)], 0)
    buffer = model.replay_buffer
    assert (buffer.pos, buffer.full) == (2, True)
    assert_array_equal(buffer.observations.ravel(), [3, 4, 2, 3, 4, 5, 6, 0, 1, 2])
    assert_array_equal(np.flatnonzero(buffer.dones), [1, 6])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((5, 1))}, r"observations have shape \(5, 1\).*\(6, 1\)"),
        ({"observations": [[0], [1, 2], [0], [0], [0], [0]]}, "observations are ragged"),
        ({"actions": [0, 0, 1.5, 0, 0]}, "actions hold .1.5. at step 2, outside"),
        ({"rewards": [0, np.nan, 0, 0, 0]}, "rewards hold nan at step 1"),
        ({"rewards": list("abcde")}, "rewards must be numbers"),
        ({"terminations": [0, 1, 0, 0, 0]}, "terminations hold 1 at step 1"),
        ({"truncations": None}, "no truncations"),
    ],
)
def test_bad_logs_name_their_episode_and_field_and_change_nothing(changes, message):
    model = tiny(Counter(5))
    before = weights(model)
    with pytest.raises(ValueError, match=f"Episode 1: .*{message}"):
        model.learn_from([episode(), episode(**changes)])
    assert (model.experience, model.replay_buffer.size(), model.lesson) == (0, 0, None)
    assert_array_equal(weights(model), before)


def test_logs_that_do_not_fit_are_refused():
    for episodes, message in [([], "empty"), (episode(), "list of episodes"), ([episode()] * 5, "episode 4 on.*buffer_size")]:
        with pytest.raises(ValueError, match=message):
            tiny(Counter(5), buffer_size=20).learn_from(episodes)


def test_a_guide_is_outgrown_without_a_fall_and_is_not_needed_afterwards(tmp_path):
    """The guide holds the level at zero, whatever the set point."""
    plant = Tank((0.3, 0.5))
    model = IRL("MlpPolicy", plant, guide=lambda observation: -2 * observation[0], seed=0).learn(2_000)
    assert max(map(abs, plant.levels)) < 1.5 and max(map(abs, plant.levels[:100])) < 0.1
    model.save(tmp_path / "model")
    loaded = IRL.load(tmp_path / "model")
    assert loaded.guide is None and evaluate(loaded.controller(), Tank((0.3, 0.5))).mean_return > 84  # the guide earns 80


def test_each_environment_has_its_own_guide_and_nonsense_from_it_is_named():
    class Counting:
        def reset(self):
            self.steps = 0

        def __call__(self, observation):
            assert observation == self.steps
            self.steps += 1
            return 5.0

    plants = [Counter(3), Counter(4)]
    tiny(DummyVecEnv([lambda plant=plant: plant for plant in plants]), guide=Counting()).learn(20)
    assert np.concatenate(plants[1].episodes[:2]).min() > 0.9
    for answer in (np.nan, [0, 0], "left"):
        with pytest.raises(ValueError, match="guide returns"):
            tiny(Counter(3), guide=lambda observation, answer=answer: answer).learn(5)


def test_a_box_holds_while_learning_and_in_the_controllers_file(tmp_path):
    plant = Tank((0.8, 1.0))
    model = IRL("MlpPolicy", plant, constraints=CEILING, seed=0).learn(1_000)
    outside = np.sum(np.float32(plant.levels) > 0.6)
    assert model._collector.n_violations == outside < 50 and model._collector.n_interventions > 0
    model.controller().save(tmp_path / "file")
    levels = np.array(play(Controller.load(tmp_path / "file"), Tank((0.8, 1.0)), 0).observations)[:, 0]
    assert levels[-1] > 0.45 and levels.max() < 0.62
    model.save(tmp_path / "model")
    reckless = IRL.load(tmp_path / "model", constraints=([-0.3, -np.inf], [0.3, np.inf]))
    assert np.abs(play(reckless.controller(), Tank((0.8, 1.0)), 0).observations)[:, 0].max() < 0.35


@pytest.mark.parametrize(
    ("constraints", "message"),
    [(spaces.Box(0, 1, (3,)), "3 bounds for the 2"), (([1, 0], [0, 1]), "low under high"), ({"level": (0, 1)}, "no Dict")],
)
def test_a_box_that_does_not_fit_is_refused(constraints, message):
    with pytest.raises(ValueError, match=message):
        tiny(Tank(), constraints=constraints)


class Operator(gym.Wrapper):
    """Starts each episode with the actuator at 0.8, and moves it to −0.5 in every fourth step."""

    def reset(self, **kwargs):
        self.steps = 0
        return super().reset(**kwargs)[0], {"applied_action": [0.8, 0.8]}

    def step(self, action):
        self.steps += 1
        action = np.full(2, -0.5, np.float32) if self.steps % 4 == 0 else action
        return *super().step(action)[:4], {"applied_action": action} if self.steps % 4 == 0 else {}


def test_what_was_applied_is_stored_and_the_limit_goes_on_from_it():
    plant = Sampled()
    model = agitate(tiny(Operator(plant), max_rate=2)).learn(50)
    assert_allclose(model.replay_buffer.actions[:50, 0], np.concatenate(plant.episodes[:5]), atol=1e-6)
    for actions in plant.episodes[:5]:
        moves = np.abs(np.diff([np.float32([0.8, 0.8]), *actions], axis=0)).max(1)
        assert np.delete(moves, [3, 7]).max() <= 0.1
    controller = model.controller()
    controller(np.ones(3))
    assert np.abs(controller(np.ones(3), applied=[0.9, -0.9]) - [0.9, -0.9]).max() <= 0.1 + 1e-7
    with pytest.raises(ValueError, match="applied must be"):
        controller(np.ones(3), applied=[np.nan, 0])


class Paced(gym.Wrapper):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


def learners():
    return [child for child in psutil.Process().children() if child.status() != "zombie" and "serve()" in child.cmdline()[-1]]


def test_in_real_time_it_learns_saves_and_survives_ctrl_c(tmp_path):
    model = IRL("MlpPolicy", Paced(Tank()), real_time=True, seed=0)

    def interrupt(*args):
        if model._n_updates > 600:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        model.learn(50_000, [CheckpointCallback(300, tmp_path), ConvertCallback(interrupt)])
    assert not learners() and evaluate(model, Tank()).mean_return > 94
    saved = IRL.load(tmp_path / "rl_model_300_steps", Tank(), real_time=False)
    assert saved._n_updates and saved.policy.optimizer.state and model.policy.optimizer.state
    assert saved.learn(10).experience > 300


def test_a_learner_that_dies_raises_in_learn():
    model = tiny(Paced(Tank()), real_time=True)
    with pytest.raises(RuntimeError, match=r"(?s)learner's process ended.*-9"):
        model.learn(50_000, lambda *args: all(learner.kill() is None for learner in learners()))
    model.learning_rate = 1e30
    with pytest.raises(RuntimeError, match="diverged"):
        model.learn(50_000)


def test_no_learner_outlives_its_parent():
    script = """
import psutil, time, sb3_irl
model = sb3_irl.IRL("MlpPolicy", "Pendulum-v1", real_time=True)
model.learn(10, lambda *args: print(psutil.Process().children()[0].pid, flush=True) or time.sleep(100))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        learner = psutil.Process(int(parent.stdout.readline()))
        os.kill(parent.pid, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while learner.is_running() and learner.status() != "zombie":
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_tutorial_ends_with_c_that_beats_the_pid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(Path(__file__).parents[1] / "docs/tutorial.py"))
    assert result["c_cost"] < 0.8 * result["pid_cost"]


@pytest.mark.parametrize(("load", "highest"), [(0.0, 0.25), (0.2, 0.07)])
def test_a_box_allows_for_the_share_of_a_load_that_persists(load, highest):
    """On ds = a + 0.9·load with no noise, four steps from 0 reach the face at 1 when a = 1/4 − 0.9·load."""
    estimator, fence = StateEstimator(1, 1, Architecture([4]), 1.0), Fence([-np.inf], [1.0])
    estimator.changes.update(torch.zeros(2), torch.ones(2), 1.0, True)
    estimator.net.forward = lambda point: torch.cat([point[:, 1:], torch.full((len(point), 4), -99.0)], 1)
    estimator.persistence.fill_(1)
    fence.levels.fill_(1)
    action = fence.filter(estimator, torch.zeros(1, 1), torch.full((1, 1), load), torch.full((1, 1), 0.3), lambda wish: wish)
    assert action.item() == pytest.approx(highest, abs=0.01)
