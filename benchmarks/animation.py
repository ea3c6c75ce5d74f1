"""Draw IRL beside SAC on a late Pendulum. Both were trained without delay."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure
from stable_baselines3 import SAC

from sb3_irl import IRL
from sb3_irl.metrics import play
from sb3_irl.wrappers import ActionDelay

DELAY, STEPS, SEED = 5, 140, 1001


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("models"), help="where benchmarks.run kept the models")
    parser.add_argument("--out", type=Path, default=Path("docs/img/delay.gif"))
    args = parser.parse_args()
    env, folder = ActionDelay(gym.make("Pendulum-v1", max_episode_steps=STEPS), DELAY), args.models / "Pendulum-v1"
    episodes = {
        "IRL": play(IRL.load(folder / "irl_0.zip").controller(delay=DELAY), env, SEED),
        "SAC": play(SAC.load(folder / "sac_0.zip"), env, SEED),
    }
    figure = Figure((5.2, 3.4), layout="constrained")
    figure.suptitle(f"Actions arrive {DELAY * 50} ms late")
    drawn = []
    for (top, bottom), (name, episode) in zip(figure.subplots(2, 2, height_ratios=(3, 1)).T, episodes.items(), strict=True):
        top.set(title=name, xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect=1)
        top.axis("off")
        bottom.set(xlim=(0, STEPS), ylim=(-2.2, 2.2), xticks=[], yticks=[], ylabel="torque")
        drawn.append((episode, top.plot([], [], "o-", lw=5, color="black")[0], bottom.plot([], [], lw=1, color="black")[0]))

    def draw(step: int) -> list:
        for episode, rod, torque in drawn:
            cosine, sine, _ = episode.observations[step]
            rod.set_data([0, -sine], [0, cosine])
            torque.set_data(np.arange(step), episode.actions[:step, 0])
        return []

    FuncAnimation(figure, draw, STEPS).save(args.out, "pillow", fps=20, dpi=70)


if __name__ == "__main__":
    main()
