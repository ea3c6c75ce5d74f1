"""Wrappers that change a plant, measure it, or fit a peer to it."""

from collections import deque
from typing import Any, NamedTuple, SupportsFloat, override

import gymnasium as gym
import numpy as np
from gymnasium import spaces

type Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class Log(NamedTuple):
    """One episode, step by step."""

    actions: list[np.ndarray]
    rewards: list[float]
    readings: list[dict[str, float]]


class Probe(gym.Wrapper):
    """Record each episode's actions, rewards and readings at the plant, underneath a peer's own wrappers."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.episodes: list[Log] = []

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.episodes.append(Log([], [], []))
        return super().reset(**kwargs)

    def step(self, action: Any) -> Step:
        result = super().step(action)
        actions, rewards, readings = self.episodes[-1]
        actions.append(np.array(action))
        rewards.append(float(result[1]))
        if "readings" in result[4]:
            readings.append(result[4]["readings"])
        return result


class PendulumRate(gym.RewardWrapper):
    """Step Pendulum at `hertz`, paying the same reward a second."""

    def __init__(self, env: gym.Env, hertz: float) -> None:
        super().__init__(env)
        self.share = 1 / (hertz * env.get_wrapper_attr("dt"))
        env.set_wrapper_attr("dt", 1 / hertz)

    def reward(self, reward: SupportsFloat) -> float:
        return float(reward) * self.share


class Glitches(gym.Wrapper):
    """Replace one reading in a thousand, and one reward in a thousand, by a number of either sign from 1 to 1e12."""

    SHARE, DIGITS = 1e-3, 12

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.random = np.random.default_rng(0)

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.random = np.random.default_rng([seed, 1])
        return super().reset(seed=seed, options=options)

    @override
    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        if self.random.random() < self.SHARE:
            observation = observation.copy()
            observation[self.random.integers(len(observation))] = self._glitch()
        return observation, self._glitch() if self.random.random() < self.SHARE else reward, terminated, truncated, info

    def _glitch(self) -> float:
        return float(self.random.choice([-1, 1]) * 10 ** self.random.uniform(0, self.DIGITS))


class SignAction(gym.ActionWrapper):
    """Let a continuous-action peer play `Discrete(2)` by the sign of its action."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = spaces.Box(-1, 1, (1,))

    def action(self, action: np.ndarray) -> int:
        return int(action[0] > 0)


class ActionHistory(gym.Wrapper):
    """Show the agent its last `length` actions, and optionally limit or tax their rate.

    :param max_rate: action units a second; faster commands are clipped
    :param penalty: reward lost for each unit of mean squared action change
    """

    def __init__(self, env: gym.Env, length: int = 1, max_rate: float = np.inf, penalty: float = 0.0) -> None:
        super().__init__(env)
        self.reach = max_rate * env.get_wrapper_attr("dt")
        self.penalty = penalty
        self.rest = [np.zeros_like(env.action_space.sample())] * length
        self.history = deque(self.rest, length)
        size = spaces.flatdim(env.observation_space) + length * spaces.flatdim(env.action_space)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(**kwargs)
        self.history.extend(self.rest)
        return self._extend(observation), info

    def step(self, action: np.ndarray) -> Step:
        change = np.clip(action - self.history[-1], -self.reach, self.reach)
        self.history.append(self.history[-1] + change)
        observation, reward, *rest = super().step(self.history[-1])
        return self._extend(observation), float(reward) - self.penalty * np.mean(change**2), *rest  # type: ignore[return-value]

    def _extend(self, observation: np.ndarray) -> np.ndarray:
        return np.concatenate([observation, *self.history], dtype=np.float32)
