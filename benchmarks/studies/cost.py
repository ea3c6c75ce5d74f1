"""Time and memory, each beside SAC in the same run."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from timeit import repeat, timeit
from typing import Any

import gymnasium as gym
import numpy as np
import onnxruntime
import psutil
import torch
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.studies.deployment import Rows
from sb3_irl import IRL, Controller

ALGORITHMS: dict[str, tuple[str, dict[str, Any]]] = {
    "irl": ("sb3_irl.IRL", {}),
    "irl-paper": ("sb3_irl.IRL", {"preset": "paper", "update_ratio": 1}),
    "sac": ("stable_baselines3.SAC", {"gradient_steps": -1}),
    "sbx-sac": ("sbx.SAC", {"gradient_steps": -1}),
}


def _percentiles(call: Callable[[], Any]) -> dict[str, float]:
    times = []
    for _ in range(2_500):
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
        calls: dict[tuple[str, str], Callable[[], Any]]
        calls = {("sac predict", "plain"): partial(SAC("MlpPolicy", task).predict, observation, deterministic=True)}
        for feature, (model, controller) in _featured(task):
            with tempfile.TemporaryDirectory() as folder:
                controller.export_onnx(f"{folder}/model.onnx")
                session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
            inputs = {"observation": observation[None], "state": controller.state}
            if not controller.max_age:
                calls["predict", feature] = partial(model.predict, observation, deterministic=True)
            calls["controller", feature] = partial(controller, observation)
            ages = {"age": np.zeros((1, 1), np.float32)} if controller.max_age else {}
            calls["onnx", feature] = partial(session.run, None, inputs | ages)
        for (name, feature), call in calls.items():
            yield {"task": task, "feature": feature, "interface": name, **_percentiles(call)}


def _featured(task: str) -> Iterator[tuple[str, tuple[IRL, Controller]]]:
    size = gym.make(task).observation_space.shape[0]
    features: dict[str, dict[str, Any]] = {"plain": {}, "delay=5": {"delay": 5}, "observer": {"observer": True}}
    features |= {
        "max_age=4": {},
        "track": {"track": {0: 1}},
        "constraints": {"constraints": (-np.inf, [np.inf] * (size - 1) + [5])},
    }
    for name, options in features.items():
        model = IRL("MlpPolicy", task, **options)
        yield name, (model, model.controller(max_age=4 * (name == "max_age=4")))


TIMER = """
#include <stdio.h>
#include <time.h>
#include "irl.h"
int main(void) {
    static irl_state state;
    float observation[IRL_OBSERVATION_SIZE] = {1}, action[IRL_ACTION_SIZE];
    clock_t start = clock();
    irl_reset(&state);
    for (int i = 0; i < 2000; ++i) irl_step(&state, observation, AGE action);
    printf("%g", (clock() - start) * 1e6 / CLOCKS_PER_SEC / 2000);
}
"""
CORTEX_M4 = "arm-none-eabi-gcc -Os -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -fstack-usage -c irl.c"


def c_export(models: Path) -> Rows:
    """On Pendulum: microseconds a step on this machine, and kilobytes for a Cortex-M4, without the maths library."""
    for feature, (_, controller) in _featured("Pendulum-v1"):
        with tempfile.TemporaryDirectory() as folder:
            run = partial(subprocess.check_output, cwd=folder, text=True)
            controller.export_c(folder)
            Path(folder, "timer.c").write_text(TIMER.replace("AGE", "0," * bool(controller.max_age)))
            run(["cc", "-O2", "timer.c", "irl.c", "-lm", "-o", "timer"])
            run(CORTEX_M4.split())
            text, data, static = map(int, run(["arm-none-eabi-size", "irl.o"]).split()[6:9])
            frames = sorted(int(line.split()[-2]) for line in Path(folder, "irl.su").read_text().splitlines())
            ram = data + static + sum(frames[-3:]) + controller.state.nbytes  # calls are three deep
            yield {
                "feature": feature,
                "us": float(run([f"{folder}/timer"])),
                "flash_kb": (text + data) / 1e3,
                "ram_kb": ram / 1e3,
            }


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


IMAGE = spaces.Box(0, 255, (3, 64, 64), np.uint8)
PAIR = spaces.Dict({"a": spaces.Box(-1, 1, (10,)), "b": spaces.Box(-1, 1, (3,))})


def _ready(algorithm: str, env: Any, rows: int, policy: str = "MlpPolicy") -> Any:
    """A model with a full buffer of `rows` transitions, past any head start, that makes one update for each new one."""
    name, options = ALGORITHMS[algorithm]
    model = resolve_name(name)(policy, env, buffer_size=rows, learning_starts=0, **options)
    buffer, model.experience = model.replay_buffer, 1_000_000
    for arrays in (buffer.observations, buffer.next_observations):
        for array in arrays.values() if isinstance(arrays, dict) else [arrays]:
            for start in range(0, len(array), 1_000):
                array[start : start + 1_000] = 9 * np.random.random(array.shape[1:])
    buffer.full = True
    return model


def _step_time(model: Any, steps: int) -> float:
    """Milliseconds a transition, after any compilation."""
    model.learn(steps // 4)
    began, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    return 1e3 * (time.perf_counter() - began) / (model.num_timesteps - before)


def _apart(cores: int, function: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    """Call `function` in a new process that is held to so many cores."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _confine, (cores,)) as process:
        return process.submit(function, *args).result()


def _confine(cores: int) -> None:
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:cores])  # JAX obeys nothing else
    torch.set_num_threads(cores)


def _footprint(algorithm: str, size: int, rows: int) -> dict[str, Any]:
    model = _ready(algorithm, Noise(spaces.Box(-1, 1, (size,))), rows)
    milliseconds = _step_time(model, 320)
    buffer = sum(array.nbytes for array in vars(model.replay_buffer).values() if isinstance(array, np.ndarray))
    return {"buffer_mb": buffer / 1e6, "process_mb": psutil.Process().memory_info().rss / 1e6, "ms_a_step": milliseconds}


def scaling(models: Path) -> Rows:
    """Resident memory and the time of a step with a full buffer."""
    for size, rows, algorithm in product((10, 400), (100_000, 1_000_000), ("irl", "sac")):
        figures = _apart(1, _footprint, algorithm, size, rows)
        yield {"algorithm": algorithm, "dimensions": size, "transitions": rows, **figures}


def _step_times(make: Callable[[], Any], steps: int, policy: str, algorithms: list[str]) -> dict[str, Any]:
    return {name: _step_time(_ready(name, make(), 2_000, policy), steps) for name in algorithms}


def _hindsight_times() -> dict[str, Any]:
    """HER keeps books on its episodes, so its buffer is filled by acting."""
    times = {}
    for algorithm in ("irl", "sac"):
        name, options = ALGORITHMS[algorithm]
        env, buffer = BitFlippingEnv(4, continuous=True), {"replay_buffer_class": HerReplayBuffer, "buffer_size": 2_000}
        model = resolve_name(name)("MultiInputPolicy", env, learning_starts=2_000, **buffer | options).learn(2_000)
        model.experience, model.learning_starts = 1_000_000, 0
        times[algorithm] = _step_time(model, 800)
    return times


def throughput(models: Path) -> Rows:
    """Milliseconds a transition through each way of training."""
    hopper, peers = partial(gym.make, "Hopper-v4"), ["irl", "sac", "sbx-sac"]
    cases = {
        "Pendulum": (1, partial(gym.make, "Pendulum-v1"), 800, "MlpPolicy", [*peers, "irl-paper"]),
        "Hopper": (1, hopper, 800, "MlpPolicy", [*peers, "irl-paper"]),
        "Hopper, 2 threads": (2, hopper, 800, "MlpPolicy", peers),
        "Hopper, 8 environments": (1, partial(make_vec_env, "Hopper-v4", 8), 800, "MlpPolicy", peers),
        **{name: (1, partial(gym.make, f"{name}-v4"), 800, "MlpPolicy", peers) for name in ("Walker2d", "HalfCheetah", "Ant")},
        "Dict of vectors": (1, partial(Noise, PAIR), 800, "MultiInputPolicy", peers),
        "64x64 images": (1, partial(Noise, IMAGE), 32, "CnnPolicy", ["irl", "sac"]),
    }
    for case, (cores, *arguments) in cases.items():
        yield {"case": case, **_apart(cores, _step_times, *arguments)}
    yield {"case": "HER", **_apart(1, _hindsight_times)}


def floor(models: Path) -> Rows:
    """The time of an update, beside the time that its matrix products alone would take at this core's best rate."""
    matrix = torch.randn(256, 256)
    flops_a_ms = 2e3 * len(matrix) ** 3 / _percentiles(lambda: matrix @ matrix)["median_us"]
    for task in ("Pendulum-v1", "Hopper-v4", "Ant-v4"):
        model = _ready("irl", task, 2_000).learn(64)
        with FlopCounterMode(display=False) as counter:
            model.train(64, model.batch_size)
        update_ms = 1e3 * timeit(partial(model.train, 1_600, model.batch_size), number=1) / 1_600
        floor_ms = counter.get_total_flops() / 64 / flops_a_ms
        yield {"task": task, "update_ms": update_ms, "floor_ms": floor_ms, "ratio": update_ms / floor_ms}


def chores(models: Path) -> Rows:
    """Seconds for the calls around training, with a full buffer or logs of so many transitions."""
    with tempfile.TemporaryDirectory() as folder:  # the first export imports much
        IRL("MlpPolicy", "Pendulum-v1").learn(120).controller().export_c(folder)
    for size, rows in product((10, 100), (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as folder:
            for name, call in _chores(Noise(spaces.Box(-1, 1, (size,))), rows, Path(folder)).items():
                yield {"call": name, "dimensions": size, "transitions": rows, "seconds": timeit(call, number=1)}


def _chores(env: Noise, rows: int, folder: Path) -> dict[str, Callable[[], Any]]:
    model, draw = _ready("irl", env, rows), np.random.default_rng(0).random
    episode = {"observations": draw((1_001, *env.observation_space.shape)), "actions": draw((1_000, 4))}
    episode |= {"rewards": draw(1_000), "terminations": np.zeros(1_000, bool), "truncations": np.arange(1_000) == 999}
    return {
        "construct": lambda: IRL("MlpPolicy", env, buffer_size=rows),
        "save": lambda: model.save(folder / "model"),
        "load": lambda: IRL.load(folder / "model"),
        "save_replay_buffer": lambda: model.save_replay_buffer(folder / "buffer"),
        "load_replay_buffer": lambda: model.load_replay_buffer(folder / "buffer"),
        "learn_from, 32 updates": lambda: model.learn_from([episode] * (rows // 1_000), 32, progress_bar=False),
        "export_onnx": lambda: model.controller().export_onnx(folder / "model.onnx"),
        "export_c": lambda: model.controller().export_c(folder),
    }


def startup(models: Path) -> Rows:
    """Seconds for whole commands, the best of two."""
    with tempfile.TemporaryDirectory() as logs:
        for name in ("irl", "sac"):
            module, algorithm = ALGORITHMS[name][0].split(".")
            zoo = ["--algo", name, "--env", "Pendulum-v1", "-f", logs]
            commands = {
                "import": ["-c", f"from {module} import {algorithm}"],
                "import and construct": ["-c", f"import {module}; {module}.{algorithm}('MlpPolicy', 'Pendulum-v1')"],
                "the zoo's train command, 1 step": ["-m", "sb3_irl", "train", *zoo, "-n", "1"],
                "the zoo's enjoy command, 200 steps": ["-m", "sb3_irl", "enjoy", *zoo, "-n", "200", "--no-render"],
            }
            for case, arguments in commands.items():
                call = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
                yield {"algorithm": name, "case": case, "seconds": min(repeat(call, number=1, repeat=2))}
