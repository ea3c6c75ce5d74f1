"""Trained models under conditions that they were not trained in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC

from benchmarks.classical import PI
from benchmarks.rig import OLDEST, WIFI, Network
from benchmarks.tasks import TASKS
from benchmarks.wrappers import PendulumRate
from sb3_irl import IRL, Controller
from sb3_irl.metrics import evaluate, play
from sb3_irl.wrappers import ActionDelay

Rows = Iterator[dict[str, Any]]
POLE = "InvertedPendulum-v5"
DELAYS = {"Pendulum-v1": (0, 1, 2, 3, 5, 7, 10), "Hopper-v4": (0, 1, 3, 5, 10), "Walker2d-v4": (0, 1, 3, 5, 10)}


class Receiver:
    """A controller at the far end of a `Network`. A lost reading leaves the last one, which it has already seen."""

    def __init__(self, controller: Controller) -> None:
        self.controller = controller

    def predict(self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True) -> Any:
        if episode_start:
            self.controller.reset()
        return self.controller(observation["reading"], observation["age"] if self.controller.max_age else None), None


def trained(models: Path, task: str, n_seeds: int = 5) -> Iterator[tuple[int, IRL]]:
    """The models that `benchmarks.run --models` kept."""
    seeds = sorted(int(path.stem.split("_")[1]) for path in (models / task).glob("irl_*.zip"))
    if not seeds:
        raise FileNotFoundError(
            f"No IRL models for {task} in {models}. See docs/benchmarks.md for the command that keeps them."
        )
    for seed in seeds[:n_seeds]:
        yield seed, IRL.load(models / task / f"irl_{seed}.zip", buffer_size=1)


def delay(models: Path) -> Rows:
    """Return with a delay added after training, with the forecast and without."""
    for task, delays in DELAYS.items():
        for seed, model in trained(models, task):
            for steps in delays:
                env = ActionDelay(gym.make(task), steps)
                returns = {known: evaluate(model.controller(delay=known), env).mean_return for known in {steps, 0}}
                yield {"task": task, "seed": seed, "delay": steps, "forecast": returns[steps], "no_forecast": returns[0]}


def wifi(models: Path) -> Rows:
    """Return over Wi-Fi that also loses a tenth of the readings, without retraining."""
    for task in (POLE, "Hopper-v4"):
        for seed, model in trained(models, task):
            env = Network(gym.make(task), WIFI)
            agents = {"told_the_age": Receiver(model.controller(max_age=OLDEST)), "not_told": Receiver(model.controller())}
            row = {"task": task, "seed": seed, "clean": evaluate(model.controller(), gym.make(task)).mean_return}
            yield row | {name: evaluate(agent, env).mean_return for name, agent in agents.items()}


def mass(models: Path) -> Rows:
    """Return under a delay of 3, on a cart and pole whose masses are not the trained ones."""
    for seed, model in trained(models, POLE):
        for factor in (0.7, 1.0, 1.4):
            env = gym.make(POLE)
            env.unwrapped.model.body_mass *= factor
            env.unwrapped.model.body_inertia *= factor
            yield {
                "seed": seed,
                "mass": factor,
                "return": evaluate(model.controller(delay=3), ActionDelay(env, 3)).mean_return,
            }


def step_response(models: Path) -> Rows:
    """The first seed's tracker beside the tuned PI, on the same episode."""
    for name, n_steps in {"reactor": 120, "motor-tracking": 60}.items():
        task, (_, model) = TASKS[name], next(trained(models, name))
        agents = {"pi": PI("MlpPolicy", task.make(), **task.pi), "irl": model}
        paths = {label: np.array(play(agent, task.make(test=True), 1_000).observations) for label, agent in agents.items()}
        measured, wanted = next(iter(task.pi["track"].items()))
        for step in range(n_steps):
            values = {label: path[step, measured] for label, path in paths.items()}
            yield {"task": name, "step": step, "set point": paths["pi"][step, wanted], **values}


def frequency(models: Path) -> Rows:
    """Return of a 20 Hz Pendulum model whose controller runs faster."""
    for seed, model in trained(models, "Pendulum-v1"):
        for hertz in (20, 50, 100, 200):
            env = PendulumRate(gym.make("Pendulum-v1", max_episode_steps=10 * hertz), hertz)
            yield {"seed": seed, "hertz": hertz, "return": evaluate(model.controller(dt=1 / hertz), env).mean_return}


def coverage(models: Path) -> Rows:
    """How often the truth lies within one and two deviations of the forecast, on new episodes with exploration."""
    horizon = 20
    for task in DELAYS:
        for seed, model in trained(models, task):
            model.set_random_seed(seed)
            episodes = evaluate(model, gym.make(task), deterministic=False).episodes
            windows = [
                (each.observations[start : start + horizon + 1], each.actions[start : start + horizon])
                for each in episodes
                for start in range(0, len(each.actions) - horizon, horizon)
            ]
            truth, plans = (np.array(part) for part in zip(*windows, strict=True))
            mean, std = model.forecast(truth[:, 0], plans)
            for steps in (1, 5, 10, horizon):
                error, spread = np.abs(mean[:, steps - 1] - truth[:, steps]), std[:, steps - 1]
                shares = {f"within_{width}": np.mean(error <= width * spread) for width in (1, 2)}
                yield {"task": task, "seed": seed, "horizon": steps, **shares}


def continuity(models: Path) -> Rows:
    """Mean |Δa| while exploring, against the control step, for untrained policies: the paper's appendix."""
    for hertz in (20, 50, 100, 200, 500, 1_000, 2_000):
        env = PendulumRate(gym.make("Pendulum-v1", max_episode_steps=1_000), hertz)
        options: dict[str, Any] = {"gamma": 0.6 ** (1 / hertz), "seed": 0, "buffer_size": 1}
        agents = {
            "irl": IRL("MlpPolicy", env, **options),
            "irl-paper": IRL("MlpPolicy", env, preset="paper", **options),
            "sac": SAC("MlpPolicy", env, **options),
        }
        for name, agent in agents.items():
            yield {"agent": name, "dt": 1 / hertz, "increment": evaluate(agent, env, 3, deterministic=False).roughness}
