"""Hold a tank's level at its set point, from a noisy gauge and against a leak that nothing measures."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

from sb3_irl import IRL
from sb3_irl.metrics import play


class Tank(gym.Env):
    """Observes the level and its set point, and sets an inflow. A leak opens halfway through each episode."""

    dt = 1.0
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(0, 1, (1,))

    def __init__(self, leaks: tuple[float, float] = (0, 0.1), noise: float = 0.005, length: int = 100) -> None:
        self.leaks, self.noise, self.length = leaks, noise, length

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.level, self.wanted, self.leak = self.np_random.uniform([0.5, 0.5, self.leaks[0]], [1.5, 1.5, self.leaks[1]])
        self.steps = 0
        return self.gauge(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        outflow = 0.4 * self.level**0.5 + self.leak * (self.steps >= self.length / 2)
        self.level, self.steps = max(self.level + 0.3 * (action.item() - outflow), 0), self.steps + 1
        return self.gauge(), -abs(self.level - self.wanted), False, self.steps == self.length, {}

    def gauge(self) -> np.ndarray:
        return np.float32([self.np_random.normal(self.level, self.noise), self.wanted])


# Number 0 of the observation is to follow number 1.
model = IRL("MlpPolicy", Tank(), observer=True, track={0: 1}, seed=0).learn(1_000)

# This leak is twice the largest of training. An exact gauge shows the offset that is left.
episode = play(model.controller(), Tank(leaks=(0.2, 0.2), noise=0, length=300), seed=2)
level, wanted = np.transpose(episode.observations)
offset = level[-1] - wanted[-1]
print(f"Offset at the end: {offset:.1e}")

figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(7, 3.5), layout="constrained")
top.plot(wanted, "k--", level)
bottom.plot(episode.actions)
top.set(ylabel="Level")
bottom.set(xlabel="Seconds", ylabel="Inflow")
figure.savefig("set_point.png", dpi=90)
