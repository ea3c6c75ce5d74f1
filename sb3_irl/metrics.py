"""How smooth a policy is. Works for any SB3 model, and on plain arrays."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor

from sb3_irl.adapters.spaces import scale_actions
from sb3_irl.config.checks import positive, whole
from sb3_irl.deploy import Controller

__all__ = ["Episode", "Evaluation", "evaluate", "play", "roughness", "scale_actions", "spectral_roughness", "spectrum"]


def _columns(path: Any) -> np.ndarray:
    return np.asarray(path, float).reshape(len(path), -1)


def roughness(*paths: Any) -> float:
    """The mean of |a(k+1) − a(k)| over steps and dimensions. Each path is one episode of scaled actions, (T, m)."""
    moves = np.concatenate([np.diff(_columns(path), axis=0) for path in paths])
    return float(np.abs(moves).mean()) if moves.size else 0.0


def spectrum(path: Any, dt: float) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies above zero in hertz, (n,), and the one-sided amplitudes, (n, m): a unit sine has amplitude 1."""
    actions = _columns(path)
    amplitudes = 2 * np.abs(np.fft.rfft(actions, axis=0))[1:] / len(actions)
    if len(actions) % 2 == 0:
        amplitudes[-1] /= 2  # the Nyquist frequency has no mirror image
    return np.fft.rfftfreq(len(actions), positive("dt", dt))[1:], amplitudes


def spectral_roughness(*paths: Any) -> float:
    """The measure of the CAPS paper, 2/(n·fs)·Σ Mᵢfᵢ, averaged over dimensions and episodes.

    Mᵢ are the n amplitudes of `spectrum`. The sampling rate fs cancels. The value falls as episodes lengthen,
    so compare equal lengths.
    """
    spectra = [spectrum(path, 1.0) for path in paths if len(path) > 1]
    return float(np.mean([2 * np.mean(amplitudes * hertz[:, None]) for hertz, amplitudes in spectra])) if spectra else 0.0


class Episode(NamedTuple):
    """T + 1 observations, and T actions (in the environment's units) and rewards."""

    observations: list[Any]
    actions: np.ndarray
    rewards: np.ndarray


class Evaluation(NamedTuple):
    mean_return: float
    roughness: float
    spectral_roughness: float
    episodes: list[Episode]


def _start(agent: PolicyPredictor | Controller, deterministic: bool) -> Callable[[Any], Any]:
    """A function from raw observations to actions, for one episode."""
    if isinstance(agent, Controller):
        agent.reset()
        return agent
    normalizer = agent.get_vec_normalize_env() if hasattr(agent, "get_vec_normalize_env") else None
    state, first = None, True

    def act(observation: Any) -> Any:
        nonlocal state, first
        observation = normalizer.normalize_obs(observation) if normalizer else observation
        action, state = agent.predict(observation, state, np.array([first]), deterministic)
        first = False
        return action[()]

    return act


def play(agent: PolicyPredictor | Controller, env: gym.Env, seed: int | None = None, deterministic: bool = True) -> Episode:
    """One episode of a model or a controller on a plain Gymnasium environment. A model's `VecNormalize` is applied."""
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must be a plain Gymnasium environment, such as gymnasium.make returns; got {env!r}")
    act, observations, actions, rewards = _start(agent, deterministic), [deepcopy(env.reset(seed=seed)[0])], [], []
    done = False
    while not done:
        actions.append(act(observations[-1]))
        observation, reward, terminated, truncated, _ = env.step(deepcopy(actions[-1]))
        observations.append(deepcopy(observation))  # an environment may reuse its array
        rewards.append(float(reward))
        done = terminated or truncated
    return Episode(observations, np.array(actions), np.array(rewards))


def evaluate(
    agent: PolicyPredictor | Controller, env: gym.Env, n_episodes: int = 10, seed: int = 1000, deterministic: bool = True
) -> Evaluation:
    """The return and both measures of roughness, over episodes reset with `seed`, `seed` + 1 and so on."""
    episodes = [play(agent, env, seed + index, deterministic) for index in range(whole("n_episodes", n_episodes, 1))]
    paths = [scale_actions(episode.actions, env.action_space) for episode in episodes]
    mean_return = float(np.mean([episode.rewards.sum() for episode in episodes]))
    return Evaluation(mean_return, roughness(*paths), spectral_roughness(*paths), episodes)
