"""Print the seconds that one learner takes from its construction to a task's goal, as JSON.

Each racer has a process of its own, and this module imports no learner: RLtools cannot share a process with torch.
"""

import json
import sys
import time
from collections.abc import Callable
from pkgutil import resolve_name

import gymnasium as gym
import numpy as np

RLTOOLS = "rltools.SAC"
EPISODES, FIRST_RESET_SEED = 10, 1_000
#: Learns for at least so many more steps, and says how many it has taken in all; and gives a batch of actions in [−1, 1],
#: told which episodes start.
type Racer = tuple[Callable[[int], int], Callable[[np.ndarray, np.ndarray], np.ndarray]]


def make(task: str, seed: int | None = None) -> gym.Env:
    """With actions in [−1, 1], which RLtools needs."""
    env = gym.wrappers.RescaleAction(gym.make(task), np.float32(-1), np.float32(1))
    env.reset(seed=seed)
    return env


def prepare(algorithm: str, task: str, seed: int, n_envs: int) -> Callable[[], Racer]:
    """Do what is not timed: imports, making the environments, and RLtools' compilation, which it keeps for later runs."""
    kind = resolve_name(algorithm)
    if algorithm != RLTOOLS:
        envs = resolve_name("stable_baselines3.common.env_util.make_vec_env")(lambda: make(task), n_envs)

        def construct() -> Racer:
            model = kind("MlpPolicy", envs, seed=seed, device="cpu")
            return (
                lambda steps: model.learn(steps, reset_num_timesteps=False).num_timesteps,
                lambda observations, starts: model.predict(observations, episode_start=starts, deterministic=True)[0],
            )

        return construct
    compiled = kind(lambda: make(task, seed), enable_evaluation=False, STEP_LIMIT=1_000_000)

    def start() -> Racer:
        state, taken = compiled.State(seed), 0

        def learn(steps: int) -> int:
            nonlocal taken
            for _ in range(steps):
                state.step()
            taken += steps
            return taken

        return learn, lambda observations, starts: np.array([state.action(each) for each in observations])

    return start


def score(act: Callable[[np.ndarray, np.ndarray], np.ndarray], envs: gym.vector.VectorEnv) -> float:
    """The mean return of each environment's first episode."""
    observations, _ = envs.reset(seed=FIRST_RESET_SEED)
    returns, running, starts = np.zeros(EPISODES), np.ones(EPISODES, bool), np.ones(EPISODES, bool)
    while running.any():
        observations, rewards, terminated, truncated, _ = envs.step(act(observations, starts))
        returns += rewards * running
        running, starts = running & ~(terminated | truncated), np.zeros(EPISODES, bool)
    return float(returns.mean())


def race(algorithm: str, task: str, goal: float, seed: int, limit: float, n_envs: int = 1) -> dict[str, float]:
    """Evaluate about every tenth of the steps so far, with the clock stopped. Give up after `limit` seconds."""
    construct, envs = prepare(algorithm, task, seed, n_envs), gym.vector.SyncVectorEnv([lambda: make(task)] * EPISODES)
    began, seconds, steps, result = time.perf_counter(), 0.0, 0, -np.inf
    learn, act = construct()
    while result < goal and seconds < limit:
        steps = learn(max(100, steps // 10))
        seconds += time.perf_counter() - began
        result, began = score(act, envs), time.perf_counter()
    return {"steps": steps, "seconds": seconds if result >= goal else np.inf}


if __name__ == "__main__":
    print(json.dumps(race(*json.loads(sys.argv[1]))))
