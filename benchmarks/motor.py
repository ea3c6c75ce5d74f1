"""Current control of a permanent-magnet motor, from `gym-electric-motor`."""

from typing import Any, override

import gymnasium as gym
import numpy as np
from gym_electric_motor.envs import ContCurrentControlPermanentMagnetSynchronousMotorEnv
from gym_electric_motor.physical_system_wrappers import DqToAbcActionProcessor
from gymnasium.wrappers import FlattenObservation

from benchmarks.wrappers import Step

#: The most that either current should reach, as a share of the 400 A that trip the drive.
LIMIT = 0.5


class MotorCurrents(gym.Wrapper):
    """`Cont-CC-PMSM-v0` with d and q voltages as actions. An episode lasts until an overcurrent trips the drive.

    Each step's readings are whether it tripped, the mean of the two currents' absolute errors in amperes,
    and whether either is past `LIMIT`, which costs `penalty`.
    """

    def __init__(self, penalty: float = 0.0) -> None:
        motor = ContCurrentControlPermanentMagnetSynchronousMotorEnv(
            physical_system_wrappers=(DqToAbcActionProcessor.make("PMSM"),), visualization=()
        )
        super().__init__(FlattenObservation(motor))
        self.currents = [motor.state_names.index(name) for name in motor.reference_names]
        self.amperes = motor.limits[self.currents]
        self.penalty = penalty
        self.seeds, self.reference = np.random.default_rng(), np.zeros(len(self.currents))

    @override
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        """Always pass a seed on: without one the motor takes fresh entropy, and a run cannot be repeated."""
        if seed is not None:
            self.seeds = np.random.default_rng(seed)
        observation, info = super().reset(seed=int(self.seeds.integers(2**32)), options=options)
        self.reference = observation[-len(self.currents) :]
        return observation, info

    @override
    def step(self, action: np.ndarray) -> Step:
        observation, reward, tripped, truncated, _ = super().step(action)
        error = np.mean(self.amperes * np.abs(observation[self.currents] - self.reference))
        self.reference = observation[-len(self.currents) :]
        outside = bool(np.abs(observation[self.currents]).max() > LIMIT)
        readings = {"trips": tripped, "current_error": error, "violations": outside}
        return observation, reward - self.penalty * outside, bool(tripped), truncated, {"readings": readings}
