"""Short runs that really learn."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from benchmarks.wrappers import PendulumRate
from sb3_irl import IRL
from sb3_irl.metrics import evaluate
from tests.problems import Reach, Rescaled, Stripe, tiny


def test_the_defaults_solve_pendulum_smoothly(pendulum):
    result = evaluate(pendulum, gym.make("Pendulum-v1"))
    assert result.mean_return > -200
    assert result.roughness < 0.1


@pytest.mark.filterwarnings("error")
def test_the_plain_loop_scores_what_evaluate_policy_scores(pendulum):
    env, returns = Monitor(gym.make("Pendulum-v1")), np.zeros(10)
    env.reset(seed=0)
    expected, _ = evaluate_policy(pendulum, env, 10)
    env.reset(seed=0)
    for episode in range(10):
        observation, _ = env.reset()
        for _ in range(200):
            action, _ = pendulum.predict(observation, deterministic=True)
            observation, reward, *_ = env.step(action)
            returns[episode] += reward
    assert returns.mean() == pytest.approx(expected, abs=15)


def test_a_faster_plant_needs_only_its_gamma():
    env = PendulumRate(gym.make("Pendulum-v1", max_episode_steps=1_000), hertz=100)
    model = IRL("MlpPolicy", env, gamma=0.99**0.2, seed=0).learn(4_000)
    assert evaluate(model, env, 5).mean_return > -230


def test_raw_units_learn_as_the_clean_task_does():
    env = Rescaled(gym.make("Pendulum-v1"), np.array([1e6, 1e-6, 1]), np.array([0, 0, 1e4]), reward_scale=1e-6)
    assert evaluate(IRL("MlpPolicy", env, seed=0).learn(1_000), env).mean_return > -220e-6


@pytest.mark.parametrize(("scale", "reward_scale"), [(2.0**20, 2.0**-20), (2.0**-20, 2.0**20)])
def test_units_do_not_change_the_run(scale, reward_scale):
    """Powers of two round alike, so the runs agree step for step."""
    plain, scaled = (Rescaled(gym.make("Pendulum-v1"), *units) for units in [(), (scale, 0, reward_scale)])
    actions = []
    for env in (plain, scaled):
        model = tiny(env, learning_starts=200).learn(200)
        model.train(gradient_steps=40, batch_size=32)
        actions.append(evaluate(model, env, 1).episodes[0].actions)
    np.testing.assert_allclose(*actions, atol=1e-4)


def test_smoothness_trades_roughness():
    models = [tiny(smoothness=smoothness, batch_size=64).learn(600) for smoothness in (0, 300)]
    rough, smooth = (evaluate(model, gym.make("Pendulum-v1"), 3).roughness for model in models)
    assert smooth < rough / 2


def test_the_paper_preset_learns():
    model = IRL("MlpPolicy", "Pendulum-v1", preset="paper", seed=2)
    assert evaluate(model.learn(8_000), gym.make("Pendulum-v1")).mean_return > -500


def test_her_learns_a_sparse_goal_task():
    model = IRL("MultiInputPolicy", Reach(), replay_buffer_class=HerReplayBuffer, buffer_size=5_000, gamma=0.95, seed=0).learn(
        1_500
    )
    assert np.mean([episode.rewards[-1] == 0 for episode in evaluate(model, Reach(), 20).episodes]) >= 0.8


def test_a_cnn_learns_from_pictures():
    small = {"features_extractor_kwargs": {"features_dim": 32}}
    model = IRL("CnnPolicy", Stripe(), batch_size=32, buffer_size=1_000, policy_kwargs=small, seed=0).learn(500)
    assert evaluate(model, Stripe()).mean_return > 16


def test_set_parameters_goes_on_as_load_would(pendulum):
    model = IRL("MlpPolicy", "Pendulum-v1", seed=1)
    model.set_parameters(pendulum.get_parameters())
    assert model.experience == pendulum.experience
    for _ in range(3):
        assert evaluate(model.learn(200), gym.make("Pendulum-v1")).mean_return > -250


@pytest.mark.parametrize("with_buffer", [True, False])
def test_a_resumed_model_keeps_its_return(pendulum, tmp_path, with_buffer):
    pendulum.save(tmp_path / "model")
    pendulum.save_replay_buffer(tmp_path / "buffer")
    model = IRL.load(tmp_path / "model", gym.make("Pendulum-v1"))
    if with_buffer:
        model.load_replay_buffer(tmp_path / "buffer")
    for _ in range(2 if with_buffer else 6):
        assert evaluate(model.learn(200), gym.make("Pendulum-v1")).mean_return > -250


def test_a_model_without_its_buffer_adapts_to_a_changed_plant(pendulum, tmp_path):
    def plant():
        return gym.wrappers.TransformAction(gym.make("Pendulum-v1"), lambda action: 0.7 * action - 0.9, None)

    pendulum.save(tmp_path / "model")
    model = IRL.load(tmp_path / "model", plant())
    before = evaluate(model, plant(), 5).mean_return
    assert evaluate(model.learn(1_200), plant(), 5).mean_return > before + 200
    assert model._n_updates - pendulum._n_updates > 900
