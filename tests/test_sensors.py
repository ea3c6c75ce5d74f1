"""The observer, late and lost readings, and tracking."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.rig import WIFI, Network
from sb3_irl import IRL, Controller
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.core.mlp import Architecture
from sb3_irl.core.observer import HIDDEN_CHANGE, Observer
from sb3_irl.core.senses import Senses
from sb3_irl.data.replay import Replay
from sb3_irl.learning import recall
from sb3_irl.metrics import play
from tests.problems import Counter, Reach, Sampled, Stripe, Tank, agitate, tiny

DICT = spaces.Dict({"level": spaces.Box(-1, 1, (2,)), "wanted": spaces.Box(-1, 1, (2,)), "mode": spaces.Discrete(2)})


def test_a_lead_stops_at_the_start_of_its_episode():
    windows = Replay(tiny(Counter(7), buffer_size=40).learn(75).replay_buffer).sample(500, 2, 1.0, lead=3)
    first, anchor = (windows.observe(steps)[:, 0] for steps in (0 * windows.lead, windows.lead))
    assert_array_equal(anchor - first, windows.lead)
    assert set(anchor) == set(range(7)) and np.mean(windows.lead == np.minimum(anchor, 3)) > 0.85


def test_recent_draws_favour_the_newest_steps_of_a_buffer_that_has_wrapped():
    replay = Replay(tiny(Counter(1_000), buffer_size=120, learning_starts=1_000).learn(170).replay_buffer)
    ages = 169 - replay.sample(20_000, 1, 1.0, recent=True).observe(np.zeros(20_000, int))[:, 0]
    assert set(ages) == set(range(120))
    assert np.mean(ages < 35) == pytest.approx(0.5, abs=0.02)  # the median is u(1 + 5u)/6 at u = 1/2


@pytest.mark.parametrize(("contact", "misfit"), [(0, 0.4), (3, 0)])
def test_the_forecast_is_rescaled_by_a_wrong_mass_and_not_by_contacts(contact, misfit):
    estimator, senses = StateEstimator(2, 1, Architecture([4]), 1.0), Senses(1.0, 1, 0, False, True)
    estimator.changes.update(torch.zeros(3), torch.ones(3), 1.0, True)
    estimator.drift = lambda state, action: action.expand(-1, 2)
    parts, state = {name: torch.zeros(1, size) for name, size in senses.sizes(2, 2).items()}, torch.zeros(1, 2)
    for step in range(12):
        action = torch.full((1, 1), (-1.0) ** step)
        state = state + 1.4 * action + contact * torch.tensor([0, (-1.0) ** (step // 2)])
        senses.perceive(estimator, state, None, [action, action], parts)
    assert parts["misfit"][0, 0].item() == pytest.approx(misfit, abs=0.06)


@pytest.mark.parametrize("options", [{"observer": True}, {"track": {0: 1}}, {"observer": True, "track": {0: 1}}], ids=str)
def test_learning_reads_the_states_that_acting_forms(options):
    model = tiny(gym.make("Pendulum-v1", max_episode_steps=8), **options).learn(64)
    policy, buffer, read = model.policy, model.replay_buffer, {}
    windows = recall.recalled(Replay(buffer), 64, 1, 0.9, policy.encoder, policy.estimator, policy.law)
    policy.networks.actor_average.step = lambda state, action, h: read.setdefault(key, state) is None or following
    for row in range(64):
        key, following = buffer.observations[row, 0].tobytes(), torch.tensor(buffer.actions[row])
        model.predict(buffer.observations[row, 0], episode_start=row % 8 == 0, deterministic=True)
    steps = np.zeros(64, int)
    acted = torch.cat([read[observation.tobytes()] for observation in windows.observe(steps)])
    # Only acting takes the filter's bias out of the error, which is the fourth column.
    columns = [0, 1, 2] if len(options) > 1 else slice(None)
    assert_allclose(windows.recalled(steps)[:, columns], acted[:, columns], atol=1e-4)


def test_an_observers_coordinates_keep_their_meaning_whatever_its_weights():
    observer = Observer(2, 1, Architecture([8]), 1.0)
    observer.changes.update(torch.zeros(6), torch.tensor([0.3, 0.1, *[HIDDEN_CHANGE] * 3, 1.0]), 1.0, True)
    for parameter in observer.parameters():
        parameter.data.normal_(0, 0.3)
    state, action, ones = torch.randn(5, 5), torch.rand(5, 1), torch.ones(5, 1)
    after = observer.roll(state, [action], 1.0)
    torch.testing.assert_close(after[:, :2] - state[:, :2], after[:, 2:4] * torch.tensor([0.3, 0.1]))
    torch.testing.assert_close(after[:, 4:], state[:, 4:].lerp(action, observer.lag.sigmoid()))
    torch.testing.assert_close(observer.correct(after, torch.randn(5, 2), state[:, :2], ones, ones)[:, 4:], after[:, 4:])


def test_a_reading_is_put_back_at_the_step_that_it_tells_of():
    model = tiny(Network(Counter(30), (0.3, 0.3, 0.4), 0.2), "MultiInputPolicy", observer=True).learn(90)
    windows, encoder = Replay(model.replay_buffer).sample(50, 8, 1.0), model.policy.encoder
    paths = recall.Paths.of(windows, encoder, model.device)
    counts = encoder.restore(paths.readings, paths.readings)[0][..., 0].numpy()
    seen = paths.seen[..., 0].numpy()
    assert_allclose(counts[seen], (windows.reward[0] - 1 + np.arange(9)[:, None])[seen], atol=1e-3)
    assert 0.4 < seen.mean() < 0.9 and model.controller().max_age == 10


@pytest.mark.parametrize("options", [{"observer": True}, {"track": {"level": "wanted"}, "delay": 2, "max_rate": 9}], ids=str)
def test_predict_a_loaded_model_and_the_controllers_file_agree(options, tmp_path):
    model = tiny(Sampled(DICT), "MultiInputPolicy", **options).learn(60)
    model.save(tmp_path / "model")
    model.controller().save(tmp_path / "controller")
    expected = play(model, Sampled(DICT), 0)
    loaded = IRL.load(tmp_path / "model", Sampled(DICT), **options)
    for agent in (loaded.controller(), Controller.load(tmp_path / "controller")):
        assert_allclose(list(map(agent, expected.observations[:-1])), expected.actions, atol=1e-5)
    assert loaded.learn(20).experience == 80


def test_a_model_trained_on_prompt_readings_balances_over_wifi(pendulum):
    env, controller, ends = Network(gym.make("Pendulum-v1"), WIFI), pendulum.controller(max_age=10), []
    for seed in range(5):
        (observation, info), _ = env.reset(seed=seed), controller.reset()
        for _ in range(200):
            action = controller(None) if info.get("lost") else controller(observation["reading"], age=observation["age"])
            observation, _, _, _, info = env.step(action)
        ends.append(observation["reading"][0])
    assert min(ends) > 0.9


def test_an_older_reading_adds_nothing_and_none_for_too_long_raises(pendulum):
    first, second = (pendulum.controller(max_age=3) for _ in range(2))
    for controller in (first, second):
        controller(np.float32([1, 0, 0.5]))
    assert first(np.float32([-1, 0, 3]), age=2) == second(None)
    first(None), first(None)
    state = first.state
    for call, message in [
        (lambda: first(None), "max_age=3"),
        (lambda: first(np.ones(3), age=-1), "age must.*-1"),
        (lambda: first(np.ones(3), age=0.5), "age must.*0.5"),
        (lambda: pendulum.controller()(None), "max_age=0"),
        (lambda: pendulum.controller(max_age=-1), "max_age.*-1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(first.state, state)


def test_whatever_its_weights_a_tracker_rests_only_at_zero_error_and_does_not_wind_up():
    model = agitate(tiny(Tank(), track={0: 1}), 0.3)
    assert model.policy.networks.actor_average.integral.item()
    controller = model.controller()
    controller.reset([0.2])
    assert [controller(np.float32([0.7, 0.7])).item() for _ in range(5)] == pytest.approx([0.2] * 5)
    sign = np.sign(controller(np.float32([0.7, 0.7])) - 0.2 + model.policy.networks.actor_average.integral.item())
    assert [controller(np.float32([1.7, 0.7])) for _ in range(500)][-1] == sign
    reversed_ = [controller(np.float32([-0.3, 0.7])) for _ in range(2)]
    assert abs(reversed_[-1] - sign) > 1e-3


def test_the_example_tracks_with_no_offset_at_a_load_that_training_never_saw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(Path(__file__).parents[1] / "docs/set_point.py"))
    assert abs(result["offset"]) < 1e-3 and (tmp_path / "set_point.png").exists()


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (Sampled, {"track": {0: 3}}, "indices 0 to 2"),
        (Sampled, {"track": {"level": 1}}, "indices 0 to 2"),
        (Sampled, {"track": {0: -3}}, "none as a set point"),
        (Sampled, {"track": [0, 1]}, "must be a dict"),
        (Tank, {"track": {0: 1}, "preset": "paper"}, "paper"),
        (Tank, {"track": {0: 1}, "terms": {"collocation": 1}}, "collocation"),
        (lambda: Sampled(DICT), {"track": {"levl": "wanted"}}, "'levl'.*'level', 'wanted'"),
        (lambda: Sampled(DICT, spaces.Box(-1, 1, (1,))), {"track": {"level": "wanted"}}, "2 set points"),
        (lambda: gym.make("CartPole-v1"), {"track": {0: 1}}, "continuous"),
        (lambda: VecNormalize(make_vec_env("Pendulum-v1")), {"track": {0: 1}}, "VecNormalize"),
        (Stripe, {"guide": abs, "policy": "CnnPolicy"}, "images"),
        (Sampled, {"guide": "pid"}, "must be a function"),
        (Sampled, {"observer": "maybe"}, "True or False"),
        (Stripe, {"observer": True, "policy": "CnnPolicy"}, "images"),
        (Reach, {"observer": True, "replay_buffer_class": HerReplayBuffer}, "HerReplayBuffer"),
        (lambda: Sampled(spaces.Dict(age=spaces.Box(-1, 1, (2,)), level=DICT["level"])), {"observer": True}, "age in steps"),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(make, options, message):
    env = make()
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    with pytest.raises(ValueError, match=message):
        tiny(env, **{"policy": policy} | options)
