"""Rate limits, delay, frequency, forecasts and ONNX."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.wrappers import PendulumRate
from sb3_irl import IRL
from sb3_irl.metrics import evaluate, play
from sb3_irl.wrappers import ActionDelay, ObservationDelay
from tests.problems import Counter, Reach, Sampled, Stripe, agitate, tiny

seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
wild_observations = arrays(np.float32, (12, 3), elements=st.floats(width=32, allow_nan=False, allow_infinity=False))


def assert_within_limits(actions, space, step, start=None):
    """Exactly: no tolerance is allowed."""
    path = np.array([np.clip(0, space.low, space.high) if start is None else start, *actions], float)
    assert np.all((path >= space.low) & (path <= space.high))
    assert np.all(np.abs(np.diff(path, axis=0)) <= step)


def onnx_loop(path):
    session = onnxruntime.InferenceSession(path)
    state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)

    def act(observation):
        nonlocal state
        parts = (
            {f"observation.{key}": part for key, part in observation.items()}
            if isinstance(observation, dict)
            else {"observation": observation}
        )
        action, state = session.run(None, {name: np.float32(part)[None] for name, part in parts.items()} | {"state": state})
        return action[0]

    return act


@seeded
@given(
    low=st.floats(-100, 100),
    width=st.floats(0.5, 100),
    rates=st.tuples(st.floats(0.1, 1e3), st.floats(0.1, 1e3)),
    dt=st.floats(0.005, 0.5),
    delay=st.integers(0, 3),
    timing=st.sampled_from(["current", "previous"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    observations=wild_observations,
)
def test_no_action_ever_breaks_the_rate_or_the_bounds(low, width, rates, dt, delay, timing, dtype, observations):
    space = spaces.Box(dtype(low), dtype(low + width), (2,), dtype)
    env, step, noise = Sampled(action_space=space), np.array(rates) * dt, NormalActionNoise(np.zeros(2), np.full(2, 3.0))
    model = agitate(tiny(env, max_rate=rates, dt=dt, delay=delay, timing=timing, action_noise=noise, n_steps=1)).learn(30)
    for episode in env.episodes:
        assert_within_limits(episode, space, step)
    for deterministic in (True, False):
        actions = [model.predict(each, None, index == 0, deterministic)[0] for index, each in enumerate(observations)]
        assert_within_limits(actions, space, step)
    for factor in (0.5, 1, 3):
        controller = model.controller(dt=dt * factor)
        controller.reset(space.high)
        assert_within_limits([controller(each) for each in observations], space, step * factor, space.high)


@pytest.mark.parametrize("trained", [{}, {"max_rate": 30}, {"preset": "paper"}], ids=str)
def test_a_limit_added_later_holds_in_python_and_in_onnx(trained, tmp_path):
    space = spaces.Box(np.float32([2, -0.01]), np.float32([5, 100]))
    controller = agitate(tiny(Sampled(action_space=space), **trained)).controller(max_rate=[1, 7], delay=2)
    controller.export_onnx(tmp_path / "model.onnx")
    step = np.array([1, 7]) * 0.05

    @seeded
    @given(wild_observations, arrays(np.float32, (12, 3)))
    def check(finite, anything):
        controller.reset()
        assert_within_limits([controller(each) for each in finite], space, step)
        assert_within_limits(list(map(onnx_loop(tmp_path / "model.onnx"), anything)), space, step)

    check()


@pytest.mark.parametrize("wrapper", [ActionDelay, ObservationDelay])
def test_the_forecast_rescues_a_delay_added_after_training(pendulum, wrapper):
    env = wrapper(gym.make("Pendulum-v1"), 5)
    assert evaluate(pendulum.controller(delay=5), env, 5).mean_return > -300
    assert evaluate(pendulum.controller(), env, 5).mean_return < -600


def test_a_model_runs_at_five_times_its_rate(pendulum):
    env = PendulumRate(gym.make("Pendulum-v1", max_episode_steps=1_000), 100)
    assert evaluate(pendulum.controller(dt=0.01), env).mean_return > -200


@pytest.mark.parametrize("trained", [{}, {"max_rate": 2}], ids=str)
def test_a_response_takes_the_same_time_at_any_rate(trained):
    model, responses = tiny(**trained), []
    for dt in (0.05, 0.005):
        controller = model.controller(dt=dt)
        controller.reset([2.0])
        responses.append([controller(np.zeros(3)) for _ in range(round(0.1 / dt))][-1].item())
    assert responses[1] == pytest.approx(responses[0], abs=0.03) and responses[0] < 1.95


def test_a_new_rate_keeps_the_delay_in_seconds():
    model = tiny(delay=3)
    assert [model.controller(dt=dt).delay for dt in (None, 0.01, 0.04, 0.2)] == [3, 15, 4, 1]
    assert model.controller(dt=0.01, delay=0).delay == 0


def test_training_stores_the_action_that_took_effect():
    plant = Sampled()
    model = tiny(ActionDelay(plant, 3), delay=3).learn(50)
    assert_allclose(model.replay_buffer.actions[:50, 0], np.concatenate(plant.episodes[:5]), atol=1e-6)
    assert not np.any(plant.episodes[1][:3]) and np.all(plant.episodes[1][3:])


def test_observation_delay_holds_back_rewards_and_the_ending():
    env = ObservationDelay(Counter(3, terminates=True), 2)
    env.reset()
    steps = [env.step(np.zeros(1, np.float32)) for _ in range(5)]
    assert [(step[0].item(), step[1], step[2]) for step in steps] == [(0, 0, 0), (0, 0, 0), (1, 1, 0), (2, 2, 0), (3, 3, 1)]


def test_predict_and_the_controller_agree_and_the_controller_is_a_snapshot():
    model, env = tiny(delay=2).learn(60), gym.make("Pendulum-v1", max_episode_steps=20)
    controller, expected = model.controller(), play(model, env, 0).actions
    model.learn(40)
    assert_array_equal(play(controller, env, 0).actions, expected)


def test_the_controller_refuses_bad_input_and_keeps_its_state():
    model = tiny()
    controller = model.controller()
    controller(np.ones(3))
    state = controller.state
    for call, message in [
        (lambda: controller(np.full(3, np.nan)), "observation"),
        (lambda: controller(np.ones((2, 3))), "reset"),
        (lambda: controller.reset([3.0]), "action.*3.0"),
        (lambda: model.controller(dt=-1), "dt.*-1"),
        (lambda: model.controller(delay=0.5), "delay.*0.5"),
        (lambda: model.controller(delay=50, dt=1), "100 training steps"),
        (lambda: model.forecast(np.ones(3), [[np.nan]]), "actions"),
        (lambda: ActionDelay(Sampled(), -1), "delay.*-1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(controller.state, state)


def test_the_forecast_is_close_and_its_spread_covers_the_truth(pendulum):
    episodes = evaluate(pendulum, gym.make("Pendulum-v1"), deterministic=False).episodes
    starts = [(np.array(each.observations), each.actions, start) for each in episodes for start in range(0, 100, 10)]
    truth = np.array([path[start : start + 11] for path, _, start in starts])
    mean, std = pendulum.forecast(truth[:, 0], np.array([actions[start : start + 10] for _, actions, start in starts]))
    error = np.abs(mean - truth[:, 1:])
    assert error.mean() < 0.2 * np.abs(truth[:, :1] - truth[:, 1:]).mean()
    assert np.mean(error < 2 * std) > 0.75 and np.mean(error < 0.2 * std) < 0.6
    assert_allclose(pendulum.forecast(truth[0, 0], episodes[0].actions[:10])[0], mean[0], atol=1e-4)


def test_onnx_matches_over_an_episode_without_torch(tmp_path):
    """The model is reloaded without its environment, and still knows `VecNormalize`'s statistics."""
    trained = tiny(VecNormalize(make_vec_env("Pendulum-v1")), max_rate=7, delay=1).learn(100)
    trained.save(tmp_path / "model")
    env, model = gym.make("Pendulum-v1"), IRL.load(tmp_path / "model")
    assert_allclose(play(model.controller(), env, 0).actions[:20], play(trained, env, 0).actions[:20], atol=1e-4)
    controller = model.controller(dt=0.025)
    controller.export_onnx(tmp_path / "model.onnx")
    episode = play(controller, env, 0)
    script = """
import json, sys
sys.modules["torch"] = sys.modules["sb3_irl"] = None
import numpy as np, onnxruntime
session, actions = onnxruntime.InferenceSession(sys.argv[1]), []
state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
for observation in np.float32(json.load(sys.stdin)):
    action, state = session.run(None, {"observation": observation[None], "state": state})
    actions.append(action[0].tolist())
print(actions)
"""
    observations = json.dumps(np.array(episode.observations[:-1]).tolist())
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.onnx"], input=observations, text=True)
    assert_allclose(json.loads(output), episode.actions, atol=1e-4)
    assert {path.name for path in tmp_path.iterdir()} == {"model.zip", "model.onnx"}
    assert b"sb3_irl/" not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("make", "policy"),
    [
        (Reach, "MultiInputPolicy"),
        (Stripe, "CnnPolicy"),
        (lambda: gym.make("CartPole-v1"), "MlpPolicy"),
        (lambda: Sampled(spaces.Discrete(3), spaces.Box(1, 2, (2, 3))), "MlpPolicy"),
    ],
    ids=["dict", "image", "two-actions", "discrete-to-matrix"],
)
def test_onnx_matches_for_other_spaces(make, policy, tmp_path):
    env = VecNormalize(DummyVecEnv([make])) if make is Reach else make()
    controller = tiny(env, policy, buffer_size=100).learn(40).controller()
    controller.export_onnx(tmp_path / "model.onnx")
    episode = play(controller, make(), 0)
    assert_allclose(list(map(onnx_loop(tmp_path / "model.onnx"), episode.observations[:-1])), episode.actions, atol=1e-4)


def test_the_deployment_example_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(Path(__file__).parents[1] / "docs/deploy.py"))
    assert result["observation"][0] > 0.9
    assert np.abs(np.diff(result["torques"])).max() <= 7 * 0.05
