"""No one number ruins a model, and a rare reward that is real still counts."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_irl import IRL
from sb3_irl.core.moments import measure
from sb3_irl.metrics import evaluate, play
from tests.problems import Faulty, Rescaled, Sampled, tiny


class Paying(Sampled):
    """Random observations, with `pay(step, next observation, action)` as the reward and whether it terminates."""

    def __init__(self, pay, **options):
        super().__init__(**options)
        self.pay, self.steps = pay, 0

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        self.steps += 1
        return observation, *self.pay(self.steps, observation, action), truncated, info


def surveyed(env, steps):
    """A model that has drawn nearly every step of a warm-up."""
    model = tiny(env, learning_starts=steps, buffer_size=steps + 1).learn(steps)
    model.train(40, 1_000)
    return model


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(size=st.floats(-1e38, 1e38), population=st.sampled_from([100, 1_000, 20_000]))
def test_glitches_of_any_size_do_not_move_a_scale(size, population):
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(population, 1, generator=generator)
    picks = torch.randint(population, (min(8 * population, 4_096),), generator=generator)
    clean = measure(rows[picks], population)
    rows[::1_000] = size
    torch.testing.assert_close(measure(rows[picks], population), clean, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("pay", "believed"),
    [
        (lambda step, seen, action: (-1e4 if step == 700 else seen[1], False), False),
        (lambda step, seen, action: (1e4 if step % 300 == 0 else seen[1], False), False),
        (lambda step, seen, action: (1e4 if 701 <= step <= 704 else seen[1], False), False),
        (lambda step, seen, action: (1e4 if step == 700 else seen[1], step % 7 == 0), False),
        (lambda step, seen, action: (1e4 if step == 700 else 1, step % 9 == 0), False),
        (lambda step, seen, action: (1e4 if step == 700 else seen[1], step == 700), True),
        (lambda step, seen, action: (1e4 if seen[0] > 0.993 else seen[1], False), True),
        (lambda step, seen, action: (1e4 if step == 700 else 0, False), True),
    ],
    ids=["once", "anywhere", "burst", "at-a-usual-ending", "amid-a-bonus", "new-ending", "in-one-place", "amid-nothing"],
)
def test_a_rare_reward_is_told_from_a_glitch(pay, believed):
    scale = surveyed(Paying(pay, length=100), 2_000).policy.estimator.changes.scale[-1]
    assert scale > 100 if believed else scale < 2


def test_a_glitch_amid_sparse_rewards_is_outvoted():
    model = surveyed(Paying(lambda step, *_: (1e6 if step == 50 else float(step % 400 == 0), False)), 2_000)
    assert model._learner.survey.screen.clean(np.array([0, 1, 1e6])).tolist() == [0, 1, 0]


@pytest.mark.parametrize("glitch", [False, True])
def test_a_set_point_that_first_moves_late_is_within_reach_at_once(glitch):
    env = Rescaled(gym.make("Pendulum-v1"), scale=np.array([1.0, 1, 0]))
    plant = Faulty(env, "observation", 1e30, 50) if glitch else env
    model = tiny(plant, learning_starts=3_000, buffer_size=4_000).learn(3_004)
    env.offset = np.array([0, 0, 0.5])
    model.learn(200, reset_num_timesteps=False)
    before, after = model.policy.encoder([torch.tensor([[0, 0, 0, 7.3], [0, 0, 0.5, 7.3]])])[:, 2]
    assert 2 < after - before < 10


def dwindle(model):
    """Give the last reading the typical change that a contact has, some thousands of steps after it has become rare."""
    changes = model.policy.estimator.changes
    changes.scale[2], changes.gain[2] = 2e-38, 5e37
    return model


def test_a_contact_that_has_become_rare_is_no_divergence():
    env = gym.wrappers.TransformObservation(Sampled(), lambda each: np.array([*each[:2], each[2] > 0.995], np.float32), None)
    model = dwindle(tiny(env, learning_starts=2_200, buffer_size=3_000).learn(2_204)).learn(60, reset_num_timesteps=False)
    assert model.policy.estimator.changes.gain[2] > 1e30
    assert model.logger.name_to_value["train/forecast_loss"] < 100


@pytest.mark.parametrize("options", [{"delay": 2}, {"constraints": (-np.inf, [np.inf, np.inf, 50])}])
def test_nor_does_it_freeze_a_controller(options):
    controller = dwindle(tiny(Sampled(), **options).learn(30)).controller()
    actions = [controller(np.array([step / 10, 0, step == 3])) for step in range(8)]
    assert np.isfinite(controller.state).all() and (actions[-1] != actions[-2]).all()


def test_pendulum_is_solved_through_glitches_and_a_reward_offset():
    env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: reward + 100)
    for field, value, at in [
        ("observation", -1e30, 30),
        ("reward", 1e20, 60),
        ("observation", 9999, 750),
        ("reward", -1e4, 800),
    ]:
        env = Faulty(env, field, value, at)
    assert evaluate(IRL("MlpPolicy", env, seed=0).learn(1_500), gym.make("Pendulum-v1")).mean_return > -200


@pytest.mark.parametrize("normalize", [False, True])
def test_a_float64_offset_changes_nothing_in_predict_the_controller_or_onnx(normalize, tmp_path):
    def make(offset):
        space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
        return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda seen: seen + np.float64(offset), space)

    def trained(offset):
        model = tiny(VecNormalize(DummyVecEnv([lambda: make(offset)])) if normalize else make(offset), learning_starts=200)
        model.learn(200).train(40, 32)
        return model

    model = trained(1e7)
    episode = play(model.controller(), make(1e7), 0)
    actions = episode.actions[:20]
    assert_allclose(play(model, make(1e7), 0).actions[:20], actions, atol=1e-3)
    if not normalize:
        assert_allclose(play(trained(0), make(0), 0).actions[:20], actions, atol=1e-2)
    model.controller().export_onnx(tmp_path / "file")
    inputs = {"observation": episode.observations[0][None], "state": np.zeros((1, 1), np.float32)}
    assert_allclose(onnxruntime.InferenceSession(tmp_path / "file").run(None, inputs)[0][0], actions[0], atol=1e-4)


class Choice(gym.Env):
    """One step, in which the best action is 4, 6 or 8."""

    observation_space, action_space = spaces.Box(0, 2, (1,)), spaces.Box(0, 10, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.case = np.float32([self.np_random.integers(3)])
        return self.case, {}

    def step(self, action):
        return np.zeros(1, np.float32), -((action - 4 - 2 * self.case).item() ** 2), True, False, {}


def test_the_move_from_rest_is_not_charged():
    model = IRL("MlpPolicy", Choice(), seed=0).learn(800)
    assert model.controller()(np.float32([[0], [1], [2]])).ravel() == approx([4, 6, 8], abs=0.3)


@pytest.mark.parametrize("offset", [-1, 1])
def test_an_offset_still_counts_where_episodes_can_end(offset):
    """A positive action ends the episode, which is the thing to do if each step costs."""
    env = Paying(lambda step, seen, action: (offset + 0.1 * seen[0], action[0] > 0), length=50)
    model = tiny(env, batch_size=64).learn(500)
    assert np.sign(model.controller()(np.zeros(3))[0]) == -offset


def test_the_default_horizon_does_not_make_a_trip_pay():
    def pay(step, seen, action):
        return (-10, True) if step % 40 == 0 else (-0.5 + 0.1 * seen[0], False)

    model = surveyed(Paying(pay, length=100), 400)
    assert model.logger.name_to_value["train/gamma"] == approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("pay", "given", "searches"),
    [
        (lambda step, seen, action: (0, False), None, True),
        (lambda step, seen, action: (0, False), 20, False),
        (lambda step, seen, action: (seen[0], False), None, False),
    ],
)
def test_the_warm_up_goes_on_until_a_reward_tells_states_apart(pay, given, searches):
    model = tiny(Paying(pay, length=500), learning_starts=given, learning_rate=0, update_ratio=0.1).learn(500)
    assert (np.abs(model.replay_buffer.actions[250:500]).mean() > 0.5) == searches
