"""Learning on the plant itself: from logs, under a guide, and at the plant's own pace."""

import time
from pathlib import Path
from typing import Any, override

import gymnasium as gym
import numpy as np

from benchmarks.studies.deployment import POLE, Rows
from benchmarks.wrappers import Step
from sb3_irl import IRL
from sb3_irl.metrics import evaluate

SEEDS = range(3)
HERTZ = 200
#: About a third of what Hopper's final policy earns.
MEDIOCRE = 900


def balance(observation: np.ndarray) -> np.ndarray:
    """A PD controller that keeps the pole up, and the cart at zero."""
    return np.clip([observation @ [0.5, 8, 0.8, 1.2]], -3, 3)


class Elsewhere(gym.Wrapper):
    """Pays for holding the cart at 0.3 m."""

    @override
    def step(self, action: Any) -> Step:
        observation, _, terminated, truncated, info = super().step(action)
        return observation, max(1 - 2 * abs(observation[0] - 0.3), 0), terminated, truncated, info


class Falls(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.count = 0

    @override
    def step(self, action: Any) -> Step:
        result = super().step(action)
        self.count += result[2]
        return result


class Clock(gym.Wrapper):
    """Each step waits for the next tick, and counts those that passed without an action."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.tick, self.missed = 0.0, 0

    @override
    def step(self, action: Any) -> Step:
        now = time.perf_counter()
        late = int((now - self.tick) * HERTZ) if self.tick else 0
        self.tick, self.missed = (self.tick or now) + (late + 1) / HERTZ, self.missed + late
        time.sleep(max(self.tick - time.perf_counter(), 0))
        return super().step(action)


class Fixed:
    """A function, as `evaluate` takes an agent."""

    def __init__(self, act: Any) -> None:
        self.act = act

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[np.ndarray, None]:
        return self.act(observation), None


def record(agent: Any, task: str, n_steps: int, seed: int, deterministic: bool = True) -> list[dict[str, Any]]:
    """Whole episodes, with Minari's fields, until there are so many steps."""
    env, logs = Falls(gym.make(task)), list[dict[str, Any]]()
    while sum(len(log["rewards"]) for log in logs) < n_steps:
        falls = env.count
        (episode,) = evaluate(agent, env, 1, 10_000 * (seed + 1) + len(logs), deterministic).episodes
        last, fell = np.arange(len(episode.rewards)) == len(episode.rewards) - 1, env.count > falls
        logs.append(episode._asdict() | {"terminations": last & fell, "truncations": last & (not fell)})
    return logs


def _row(model: IRL, env: Falls, test: gym.Env, n_steps: int) -> dict[str, float]:
    before = evaluate(model, test, 5).mean_return
    model.learn(n_steps)
    return {
        "return_before": before,
        "online_steps": n_steps,
        "falls": env.count,
        "return": evaluate(model, test, 5).mean_return,
    }


def logs(models: Path) -> Rows:
    """The pole, from scratch and from 5,000 steps of a noisy PD controller."""
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        noisy = Fixed(lambda observation: np.clip(balance(observation) + random.normal(0, 0.3), -3, 3))  # noqa: B023
        for start, episodes in {"scratch": None, "logs": record(noisy, POLE, 5_000, seed)}.items():
            env = Falls(gym.make(POLE))
            model = IRL("MlpPolicy", env, seed=seed)
            if episodes:
                model.learn_from(episodes, progress_bar=False)
            yield {"start": start, "seed": seed} | _row(model, env, gym.make(POLE), 3_000)


def hopper_logs(models: Path) -> Rows:
    """Hopper, from 20,000 steps of a policy that was stopped early, and then a third of 50,000 online."""
    mediocre = IRL("MlpPolicy", "Hopper-v4", seed=2).learn(8_000)
    while evaluate(mediocre, gym.make("Hopper-v4"), 3, deterministic=False).mean_return < MEDIOCRE:
        mediocre.learn(1_000, reset_num_timesteps=False)
    for seed in SEEDS:
        episodes, env = record(mediocre, "Hopper-v4", 20_000, seed, deterministic=False), Falls(gym.make("Hopper-v4"))
        model = IRL("MlpPolicy", env, seed=seed).learn_from(episodes, progress_bar=False)
        logged = np.mean([episode["rewards"].sum() for episode in episodes])
        yield {"start": "logs", "seed": seed, "logged_return": logged} | _row(model, env, gym.make("Hopper-v4"), 16_666)


def guide(models: Path) -> Rows:
    """The pole under a guide that holds the cart in the wrong place."""
    test = Elsewhere(gym.make(POLE))
    for seed in SEEDS:
        env = Falls(Elsewhere(gym.make(POLE)))
        row = _row(IRL("MlpPolicy", env, guide=balance, seed=seed), env, test, 6_000)
        yield {"start": "guide", "seed": seed, "guides_return": evaluate(Fixed(balance), test, 5).mean_return} | row


def real_time(models: Path) -> Rows:
    """Ticks missed in 4,000 steps of Pendulum at 200 Hz. Run it on an idle machine."""
    for seed in SEEDS:
        for loop in ("idle", "real_time=True"):
            env, result = Clock(gym.make("Pendulum-v1")), np.nan
            if loop == "idle":
                evaluate(Fixed(lambda observation: np.zeros(1)), env, 20)
            else:
                model = IRL("MlpPolicy", env, real_time=True, seed=seed).learn(4_000)
                result = evaluate(model, gym.make("Pendulum-v1")).mean_return
            yield {"loop": loop, "seed": seed, "missed_ticks": env.missed, "return": result}
