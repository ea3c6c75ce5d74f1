"""A simulator as a laboratory would have it: some sensors, with noise, behind a network, and an actuator that lags."""

from collections import deque
from collections.abc import Sequence
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.wrappers import Step

#: The chances that a reading takes 0, 1, 2... steps. The second is Wi-Fi, as measured by Bouteiller et al. (2021).
JITTER = 0, 0.25, 0.25, 0.25, 0.25
WIFI = 0, 0.3082, 0.5927, 0.0829, 0.0075, 0.0031, 0.0056
OLDEST = 10


class Seeded(gym.Wrapper):
    """Has random numbers of its own, so that the plant's stay as they are."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.random = np.random.default_rng(0)

    def reseed(self, seed: int | None) -> None:
        if seed is not None:
            self.random = np.random.default_rng([seed, *type(self).__name__.encode()])


class Sensors(Seeded):
    """Reads the first `count` numbers, with noise of this share of each one's spread under random actions."""

    def __init__(self, env: gym.Env, count: int, noise: float = 0.0) -> None:
        super().__init__(env)
        self.observation_space, self.count = spaces.Box(-np.inf, np.inf, (count,)), count
        env.action_space.seed(0)
        seen = [env.reset(seed=0)[0]]
        while len(seen) < 2_000:
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            seen.append(env.reset()[0] if terminated or truncated else observation)
        self.noise = noise * np.std(seen, 0)[:count]

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.reseed(seed)
        observation, info = super().reset(seed=seed, options=options)
        return self._read(observation), info

    @override
    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        return self._read(observation), reward, terminated, truncated, info

    def _read(self, observation: np.ndarray) -> np.ndarray:
        return self.random.normal(observation[: self.count], self.noise).astype(np.float32)


class Lag(gym.Wrapper):
    """The actuator covers this share of the way to its command in each step."""

    def __init__(self, env: gym.Env, share: float = 0.5) -> None:
        super().__init__(env)
        self.share, self.position = share, np.zeros(env.action_space.shape, np.float32)

    @override
    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.position = 0 * self.position
        return super().reset(**kwargs)

    @override
    def step(self, action: Any) -> Step:
        self.position = self.position + self.share * (action - self.position)
        return super().step(self.position)


class Network(Seeded):
    """Each step brings a reading whose age is drawn from `law`. If that is lost, the last one stays and grows older."""

    def __init__(self, env: gym.Env, law: Sequence[float] = JITTER, loss: float = 0.1) -> None:
        super().__init__(env)
        self.observation_space = spaces.Dict({"age": spaces.Discrete(OLDEST + 1), "reading": env.observation_space})
        self.law, self.loss, self.age = np.divide(law, sum(law)), loss, 0
        self.readings: deque[np.ndarray] = deque(maxlen=OLDEST + 1)

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.reseed(seed)
        observation, info = super().reset(seed=seed, options=options)
        self.readings, self.age = deque([observation], OLDEST + 1), 0
        return {"age": 0, "reading": observation}, info

    @override
    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        self.readings.appendleft(observation)
        lost = self.random.random() < self.loss
        self.age = min(self.age + 1 if lost else int(self.random.choice(len(self.law), p=self.law)), len(self.readings) - 1)
        return {"age": self.age, "reading": self.readings[self.age]}, reward, terminated, truncated, info | {"lost": lost}
