"""Measures of smoothness, and their plots."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pytest import approx
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_irl import metrics, plots
from tests.problems import tiny


def test_roughness_stays_inside_episodes():
    assert metrics.roughness([[0, 0], [1, 0], [0, 0]], [[1, 1], [1, 1]]) == approx(2 / 6)
    assert metrics.scale_actions([[2, 1], [5, 1]], spaces.Box(np.float32([2, 1]), np.float32([5, 1]))).tolist() == [
        [-1, 0],
        [1, 0],
    ]


def test_the_spectrum_of_a_sine():
    path = 0.5 * np.sin(2 * np.pi * 3 * np.arange(200) * 0.05)
    hertz, amplitudes = metrics.spectrum(path, 0.05)
    assert (hertz[amplitudes.argmax()], amplitudes.max()) == approx((3, 0.5))
    assert metrics.spectral_roughness(path) == approx(2 / (100 * 20) * 0.5 * 3)
    assert metrics.spectrum([1, -1] * 4, 1)[1].max() == approx(1)


def test_any_model_can_be_evaluated():
    env = gym.make("Pendulum-v1", max_episode_steps=50)
    model = SAC("MlpPolicy", env, seed=0)
    calm, noisy = (metrics.evaluate(model, env, 2, deterministic=flag) for flag in (True, False))
    assert calm.roughness < 0.1 < 0.5 < noisy.roughness and calm.spectral_roughness < noisy.spectral_roughness
    peer, plant = PPO("MlpPolicy", "CartPole-v1", seed=0), make_vec_env("CartPole-v1", seed=1000)
    assert metrics.evaluate(peer, gym.make("CartPole-v1"), 1).mean_return == evaluate_policy(peer, plant, 1)[0]


def test_plots_show_the_data_and_keep_names_as_text():
    model = tiny()
    episode = metrics.play(model, gym.make("Pendulum-v1"), 0)
    named = {"_a $\\oops$": episode.actions}
    traces, spectra = plots.plot_actions(named, 0.05), plots.plot_spectra(named, 0.05)
    traces.figure.canvas.draw()
    assert [text.get_text() for text in traces.get_legend().get_texts()] == list(named)
    assert traces.lines[0].get_ydata().tolist() == episode.actions[:, 0].tolist()
    assert spectra.lines[0].get_xdata()[-1] == approx(10)
    truth, forecast = plots.plot_forecast(model, episode, start=190, dimension=2).lines
    assert (truth.get_ydata()[0], len(forecast.get_ydata())) == (episode.observations[190][2], 10)
