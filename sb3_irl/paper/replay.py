"""The paper's Bernoulli storage."""

from typing import Any, override

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

#: The chances of keeping the worst and the best reward.
KEEP = (0.3, 0.9)


class BernoulliReplayBuffer(ReplayBuffer):
    """Keeps each transition with a chance that rises with its reward, and weights it by the inverse."""

    def __init__(self, *args: Any, n_envs: int = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)  # one column, since environments keep different steps
        self.weights = np.ones_like(self.rewards)
        self.reward_range = [np.inf, -np.inf]

    @override
    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        low, high = self.reward_range = [min(self.reward_range[0], *reward), max(self.reward_range[1], *reward)]
        chances = np.interp(reward, (low, high), KEEP)
        for env in np.flatnonzero(np.random.random(len(chances)) < chances):
            self.weights[self.pos] = np.mean(KEEP) / chances[env]
            row = slice(env, env + 1)
            super().add(obs[row], next_obs[row], action[row], reward[row], done[row], infos[row])
