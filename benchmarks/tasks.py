"""The plants that agents are compared on."""

from dataclasses import dataclass, field
from typing import Any

Wrappers = tuple[str | dict[str, dict[str, Any]], ...]


@dataclass(frozen=True)
class Task:
    """A Gymnasium environment, and how results on it are read.

    :param goal: the return that counts as solved
    :param resolution: the fewest steps between two evaluations
    :param wrappers: changes to the plant, as a zoo config spells them
    :param speedup: the control rate as a multiple of the native one
    :param irl: what IRL is told about the plant
    """

    env_id: str
    goal: float | None = None
    resolution: int = 5_000
    wrappers: Wrappers = ()
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    speedup: float = 1.0
    irl: dict[str, Any] = field(default_factory=dict)


def pendulum_at(hertz: int) -> Task:
    """Pendulum at another control rate, with ten-second episodes and the same reward a second."""
    wrappers = ({"benchmarks.wrappers.PendulumRate": {"hertz": hertz}},)
    return Task("Pendulum-v1", -200, 10 * hertz, wrappers, {"max_episode_steps": 10 * hertz}, hertz / 20)


TASKS = {
    "Pendulum-v1": Task("Pendulum-v1", -200, 100),
    "MountainCarContinuous-v0": Task("MountainCarContinuous-v0", 93, 500),
    "CartPole-v1": Task("CartPole-v1", 475, 500),
    "Pendulum-100Hz": pendulum_at(100),
    "Pendulum-200Hz": pendulum_at(200),
    "Pendulum-rate7": Task("Pendulum-v1", -220, 250, irl={"max_rate": 7}),
    "Pendulum-delay4": Task("Pendulum-v1", -230, 250, ({"sb3_irl.wrappers.ActionDelay": {"delay": 4}},), irl={"delay": 4}),
}


def find_task(name: str) -> Task:
    """A task of the table above, or else any Gymnasium id."""
    return TASKS.get(name, Task(name))
