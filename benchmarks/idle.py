"""The policy that does nothing, whose return every other must beat."""

from typing import Any, Self, override

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback


class Idle(BaseAlgorithm):
    """Always the action nearest zero. It takes a learner's `policy` and `gamma`, and needs neither."""

    def __init__(self, policy: str, env: GymEnv, gamma: float = 1.0, **kwargs: Any) -> None:
        super().__init__(BasePolicy, env, 0.0, support_multi_env=True, **kwargs)
        self._setup_model()

    @override
    def _setup_model(self) -> None:
        space = self.action_space
        low, high = (space.start, space.start + space.n - 1) if isinstance(space, spaces.Discrete) else (space.low, space.high)
        self.action = np.clip(np.zeros(space.shape, space.dtype), low, high)

    @override
    def learn(self, total_timesteps: int, callback: MaybeCallback = None, *args: Any, **kwargs: Any) -> Self:
        """Take no step, and call `callback` once."""
        self._init_callback(callback).on_step()
        return self

    @override
    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        """The action for each row of a batch of observations."""
        rows = next(iter(observation.values())) if isinstance(observation, dict) else observation
        return np.stack([self.action] * len(rows)), None
