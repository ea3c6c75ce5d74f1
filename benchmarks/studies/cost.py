"""Time and memory, each beside SB3's SAC in the same run."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import onnxruntime
import psutil
import torch
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.studies.deployment import Rows
from sb3_irl import IRL

ALGORITHMS: dict[str, Any] = {"irl": IRL, "sac": SAC}


def _percentiles(call: Callable[[], Any]) -> dict[str, float]:
    times = []
    for _ in range(5_500):
        start = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - start))
    return {"median_us": float(np.median(times[500:])), "p99_us": float(np.percentile(times[500:], 99))}


def latency(models: Path) -> Rows:
    """Microseconds for one observation, at the default network sizes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for task in ("Pendulum-v1", "Walker2d-v4"):
        observation = gym.make(task).reset(seed=0)[0].astype(np.float32)
        calls: dict[tuple[str, int], Callable[[], Any]]
        calls = {("sac predict", 0): partial(SAC("MlpPolicy", task).predict, observation, deterministic=True)}
        for delay in (0, 1, 5):
            model = IRL("MlpPolicy", task, delay=delay)
            controller = model.controller()
            with tempfile.TemporaryDirectory() as folder:
                controller.export_onnx(f"{folder}/model.onnx")
                session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
            calls["predict", delay] = partial(model.predict, observation, deterministic=True)
            calls["controller", delay] = partial(controller, observation)
            calls["onnx", delay] = partial(session.run, None, {"observation": observation[None], "state": controller.state})
        for (name, delay), call in calls.items():
            yield {"task": task, "interface": name, "delay": delay, **_percentiles(call)}


class Noise(gym.Env):
    """An environment that costs next to nothing."""

    def __init__(self, space: spaces.Space) -> None:
        self.observation_space, self.action_space = space, spaces.Box(-1, 1, (4,))
        self.observations = [space.sample() for _ in range(100)]
        self.steps = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return self.observations[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        return self.observations[self.steps % 100], float(action[0]), False, self.steps % 100 == 0, {}


def _step_time(
    algorithm: str, env: Any, rows: int, steps: int, policy: str = "MlpPolicy", **options: Any
) -> tuple[Any, float]:
    """A model with a full buffer of `rows` transitions, past any head start, and its milliseconds a transition."""
    model = ALGORITHMS[algorithm](
        policy, env, buffer_size=rows, learning_starts=0, gradient_steps=-1 if algorithm == "sac" else None, **options
    )
    buffer, model.experience = model.replay_buffer, 1_000_000
    for arrays in (buffer.observations, buffer.next_observations):
        for array in arrays.values() if isinstance(arrays, dict) else [arrays]:
            for start in range(0, len(array), 1_000):
                array[start : start + 1_000] = 9 * np.random.random(array.shape[1:])
    buffer.full = True
    model.learn(steps // 4)
    began, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    return model, 1e3 * (time.perf_counter() - began) / (model.num_timesteps - before)


def _footprint(algorithm: str, size: int, rows: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    model, milliseconds = _step_time(algorithm, Noise(spaces.Box(-1, 1, (size,))), rows, 300)
    buffer = sum(array.nbytes for array in vars(model.replay_buffer).values() if isinstance(array, np.ndarray))
    return {"buffer_mb": buffer / 1e6, "process_mb": psutil.Process().memory_info().rss / 1e6, "ms_a_step": milliseconds}


def scaling(models: Path) -> Rows:
    """Resident memory and the time of a step with a full buffer, each in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in (10, 400):
            for rows in (100_000, 1_000_000):
                for algorithm in ALGORITHMS:
                    figures = pool.submit(_footprint, algorithm, size, rows).result()
                    yield {"algorithm": algorithm, "dimensions": size, "transitions": rows, **figures}


def throughput(models: Path) -> Rows:
    """Milliseconds a transition, with one update for each, through each way of training."""
    image = spaces.Box(0, 255, (3, 64, 64), np.uint8)
    pair = spaces.Dict({"a": spaces.Box(-1, 1, (10,)), "b": spaces.Box(-1, 1, (3,))})
    cases: dict[str, tuple[Callable[[], Any], int, str]] = {
        "Pendulum": (lambda: "Pendulum-v1", 400, "MlpPolicy"),
        "Hopper": (lambda: "Hopper-v4", 400, "MlpPolicy"),
        "Hopper, 8 environments": (lambda: make_vec_env("Hopper-v4", 8), 400, "MlpPolicy"),
        "Dict of vectors": (lambda: Noise(pair), 400, "MultiInputPolicy"),
        "64x64 images": (lambda: Noise(image), 20, "CnnPolicy"),
    }
    for case, (make, steps, policy) in cases.items():
        yield {"case": case, **{name: _step_time(name, make(), 2_000, steps, policy)[1] for name in ALGORITHMS}}
