"""From a PID and its logs, through learning in real time inside a box, to a C controller that beats the PID."""

import ctypes
import subprocess
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from sb3_irl import IRL


class Arm(gym.Env):
    """A lightly damped joint under gravity, with noisy sensors. It observes angle, speed and the angle wanted."""

    dt = 0.02
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (3,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, paced: bool = False) -> None:
        self.paced, self.tick = paced, 0.0

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.angle, self.speed, self.wanted, self.steps = 0.0, 0.0, self.np_random.uniform(-0.8, 0.8), 0
        return self.sense(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self.paced:  # real hardware returns at its next tick
            time.sleep(max(self.tick - time.monotonic(), 0))
            self.tick = max(self.tick, time.monotonic()) + self.dt
        self.speed += self.dt * (40 * action.item() - 20 * np.sin(self.angle) - self.speed)
        self.angle, self.steps = self.angle + self.dt * self.speed, self.steps + 1
        return self.sense(), -abs(self.angle - self.wanted), False, self.steps == 60, {}

    def sense(self) -> np.ndarray:
        return np.float32(self.np_random.normal([self.angle, self.speed, self.wanted], [0.003, 0.05, 0]))


class PID:
    """The controller in service: safe, and a little slow."""

    def reset(self) -> None:
        self.integral = 0.0

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        angle, speed, wanted = observation
        self.integral += Arm.dt * (wanted - angle)
        return np.clip([0.8 * (wanted - angle) + 2 * self.integral - 0.25 * speed], -1, 1)


def record(reset: Callable[[], object], act: Callable[[np.ndarray], np.ndarray], seed: int) -> dict[str, list]:
    """One episode, with Minari's fields."""
    arm, steps = Arm(), []
    observations, _ = [arm.reset(seed=seed)[0]], reset()
    while not steps or not steps[-1][-1]:
        action = act(observations[-1])
        observation, reward, terminated, truncated, _ = arm.step(action)
        observations.append(observation)
        steps.append((action, reward, terminated, truncated))
    names = "actions", "rewards", "terminations", "truncations"
    return {"observations": observations} | dict(zip(names, map(list, zip(*steps, strict=True)), strict=True))


def cost(reset: Callable[[], object], act: Callable[[np.ndarray], np.ndarray]) -> float:
    return -np.mean([sum(record(reset, act, seed)["rewards"]) for seed in range(1_000, 1_010)])


# 1. Logs of the PID. A little dither shows what other actions would have done.
pid, random = PID(), np.random.default_rng(0)
logs = [record(pid.reset, lambda seen: np.clip(pid(seen) + random.normal(0, 0.1), -1, 1), seed) for seed in range(30)]

# 2. Learn from them, and then on the arm at its own pace: on a tether to the PID, and never faster than 4 rad/s.
box = gym.spaces.Box(np.float32([-1.2, -4, -np.inf]), np.float32([1.2, 4, np.inf]))
model = IRL("MlpPolicy", Arm(paced=True), guide=pid, constraints=box, real_time=True, seed=0)
model.learn_from(logs).learn(1_200)

# 3. Export, compile, and call the C as firmware would.
model.controller().export_c("arm")
subprocess.run(["cc", "-O2", "-shared", "-fPIC", "arm/irl.c", "-o", "arm/irl.so", "-lm"], check=True)
library, state = ctypes.CDLL("arm/irl.so"), ctypes.create_string_buffer(1_024)  # room for an irl_state


def step_in_c(observation: np.ndarray) -> np.ndarray:
    action = np.zeros(1, np.float32)
    library.irl_step(state, observation.ctypes, action.ctypes)
    return action


pid_cost, c_cost = cost(pid.reset, pid), cost(lambda: library.irl_reset(state), step_in_c)
print(f"Summed error of an episode: {pid_cost:.2f} rad with the PID, {c_cost:.2f} with the C controller")
