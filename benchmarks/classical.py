"""A PI controller with anti-windup. Run this module to tune it again."""

from collections.abc import Mapping, Sequence
from typing import Any, override

import numpy as np
from scipy.optimize import minimize
from stable_baselines3.common.type_aliases import GymEnv

from benchmarks.idle import Idle
from benchmarks.tasks import TASKS, Task
from sb3_irl.metrics import evaluate

#: Tuning uses other episodes than evaluation does.
TUNING_SEEDS = range(100, 110)


class PI(Idle):
    """One loop for each action, whose integral holds still while the action is at a bound.

    :param track: {measured: set point}, in the order of the actions
    :param gains: the proportional and the integral gain of each loop, a step
    :param start: the action that an episode starts from
    :param allowed: the range to which set points are clipped, to stay inside a constraint
    """

    def __init__(
        self,
        policy: str,
        env: GymEnv,
        track: Mapping[int, int],
        gains: Sequence[Sequence[float]],
        start: float = 0.0,
        allowed: tuple[float, float] = (-np.inf, np.inf),
        **kwargs: Any,
    ) -> None:
        super().__init__(policy, env, **kwargs)
        self.track, self.gains, self.start, self.allowed = track, np.array(gains), start, allowed

    @override
    def predict(self, observation: Any, state: Any = None, episode_start: Any = True, deterministic: bool = True) -> Any:
        error = np.clip(observation[..., list(self.track.values())], *self.allowed) - observation[..., list(self.track)]
        fresh = np.reshape(episode_start, (*error.shape[:-1], 1))
        integral = self.start if state is None else np.where(fresh, self.start, state[0])
        bounds = self.action_space.low, self.action_space.high
        wish = integral + self.gains.sum(1) * error
        action = np.clip(wish, *bounds).astype(self.action_space.dtype)
        return action, (np.where(wish == np.clip(wish, *bounds), integral + self.gains[:, 1] * error, integral),)


def tune(task: Task) -> np.ndarray:
    """The gains with the best return, by Nelder and Mead's search from the present ones."""
    env = task.make(test=True)
    controller = PI("MlpPolicy", env, **task.pi)
    first = controller.gains

    def cost(logs: np.ndarray) -> float:
        controller.gains = first * np.exp(logs.reshape(first.shape))
        return -evaluate(controller, env, len(TUNING_SEEDS), TUNING_SEEDS[0]).mean_return

    simplex = np.eye(first.size + 1, first.size) / 2
    best = minimize(
        cost, simplex[-1], method="Nelder-Mead", options={"initial_simplex": simplex, "xatol": 0.05, "fatol": np.inf}
    )
    return first * np.exp(best.x.reshape(first.shape))


if __name__ == "__main__":
    for name in ("reactor", "motor-tracking"):
        print(name, tune(TASKS[name]).round(3).tolist())
