"""Concentration control of a stirred tank, in which a first-order reaction gives off heat.

The model and its constants are those of Seborg, Edgar, Mellichamp and Doyle, "Process Dynamics and Control". The coolant's
range and the step are PC-Gym's (Bloor et al., 2024).
"""

import math
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.wrappers import Step

#: The steps of an episode, and those at which the set point changes and the load arrives.
LENGTH, CHANGE, LOAD = 120, 30, 60
SUBSTEPS = 20
#: The temperatures that the tank should keep to, in kelvins.
BAND = 320.5, 324.5


def rate_constant(temperature: float) -> float:
    """Per minute."""
    return 7.2e10 * math.exp(-8_750 / temperature)


class Reactor(gym.Env):
    """Observes the concentration (mol/L), the temperature (K) and the set point, and sets the coolant's temperature.

    :param set_points: their range
    :param load: the largest unmeasured step in the feed's temperature
    :param penalty: the reward lost in each step outside `BAND`
    """

    dt = 26.0

    def __init__(self, set_points: tuple[float, float] = (0.86, 0.91), load: float = 2.0, penalty: float = 0.0) -> None:
        self.observation_space = spaces.Box(np.float32([0, 250, 0]), np.float32([1, 450, 1]))
        self.action_space = spaces.Box(295, 302, (1,))
        self.set_points, self.largest_load, self.penalty = set_points, load, penalty

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(*self.set_points, 2)
        self.load = self.np_random.uniform(-self.largest_load, self.largest_load)
        self.steps, self.temperature = 0, 322.5
        self.concentration = 1 / (1 + rate_constant(self.temperature))
        return self._observe(), {"applied_action": np.float32([299])}

    @override
    def step(self, action: np.ndarray) -> Step:
        coolant, feed = float(action[0]), 350 + self.load * (self.steps >= LOAD)
        for _ in range(SUBSTEPS):
            reacted, minutes = rate_constant(self.temperature) * self.concentration, self.dt / 60 / SUBSTEPS
            heat = feed - self.temperature + (5e4 * reacted + 500 * (coolant - self.temperature)) / 239
            self.concentration += minutes * (1 - self.concentration - reacted)
            self.temperature += minutes * heat
        error = 1_000 * (self.concentration - self.wanted[int(self.steps >= CHANGE)])
        self.steps += 1
        outside, over = not BAND[0] <= self.temperature <= BAND[1], self.steps >= LENGTH
        readings = {"violations": outside} | ({"offset": abs(error)} if over else {})
        return self._observe(), -((error / 10) ** 2) - self.penalty * outside, False, over, {"readings": readings}

    def _observe(self) -> np.ndarray:
        return np.array([self.concentration, self.temperature, self.wanted[int(self.steps >= CHANGE)]], np.float32)
