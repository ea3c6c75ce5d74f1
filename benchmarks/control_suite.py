"""The DeepMind Control Suite as a Gymnasium environment."""

import os
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.wrappers import Step

#: Simulator steps for which an action is held, as in the published results. An episode is then 500 decisions.
HOLD = 2


class ControlSuite(gym.Env):
    """One task of the suite, with flat observations and the rewards of the held steps summed."""

    def __init__(self, domain: str, task: str) -> None:
        os.environ["MUJOCO_GL"] = "disable"  # read when `dm_control` is imported
        from dm_control import suite

        self.plant = suite.load(domain, task, environment_kwargs={"flat_observation": True})
        self.dt = HOLD * self.plant.control_timestep()
        bounds = self.plant.action_spec()
        self.action_space = spaces.Box(bounds.minimum.astype(np.float32), bounds.maximum.astype(np.float32))
        self.observation_space = spaces.Box(-np.inf, np.inf, self.plant.observation_spec()["observations"].shape)

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.plant.task.random.seed(seed)
        return self.plant.reset().observation["observations"].astype(np.float32), {}

    @override
    def step(self, action: np.ndarray) -> Step:
        reward = 0.0
        for _ in range(HOLD):
            result = self.plant.step(action)
            reward += float(result.reward)
            if result.last():
                break
        terminated = result.last() and result.discount == 0
        return result.observation["observations"].astype(np.float32), reward, terminated, result.last() and not terminated, {}
