"""The plants that agents are compared on."""

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import gymnasium as gym

from benchmarks.reactor import BAND, rate_constant

type Wrappers = tuple[str | dict[str, dict[str, Any]], ...]

#: The most steps between two evaluations of a task without a resolution.
LONGEST_GAP = 50_000

gym.register("ControlSuite-v0", "benchmarks.control_suite:ControlSuite", disable_env_checker=True)
gym.register("MotorCurrents-v0", "benchmarks.motor:MotorCurrents", disable_env_checker=True)
gym.register("Reactor-v0", "benchmarks.reactor:Reactor", disable_env_checker=True)


@dataclass(frozen=True)
class Task:
    """A Gymnasium environment, and how results on it are read.

    :param goal: the return that counts as solved
    :param resolution: the fewest steps between two evaluations; None for a task that is costly to evaluate
    :param wrappers: changes to the plant, as a zoo config spells them
    :param speedup: the control rate as a multiple of the native one
    :param irl: what IRL is told about the plant
    :param peers: what the other learners are told
    :param pi: the settings of a tuned PI controller
    :param penalty: what a peer is charged in training for each step outside the constraints
    :param test_kwargs: what replaces `env_kwargs` in evaluation
    :param readings: the names in each step's `info["readings"]`, and whether to take their "sum" or their "mean"
    """

    env_id: str
    goal: float | None = None
    resolution: int | None = None
    wrappers: Wrappers = ()
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    speedup: float = 1.0
    irl: dict[str, Any] = field(default_factory=dict)
    peers: dict[str, Any] = field(default_factory=dict)
    pi: dict[str, Any] = field(default_factory=dict)
    penalty: float = 0.0
    test_kwargs: dict[str, Any] = field(default_factory=dict)
    readings: dict[str, str] = field(default_factory=dict)

    def make(self, test: bool = False) -> gym.Env:
        """The environment, without `wrappers`."""
        return gym.make(self.env_id, **self.env_kwargs | (self.test_kwargs if test else {}))

    def checkpoints(self, steps: int) -> list[int]:
        """When to evaluate: about a tenth of the steps so far apart, or without a resolution halfway and at the end."""
        due = [0]
        while due[-1] < steps:
            if self.resolution:
                gap = self.resolution * max(1, due[-1] // (10 * self.resolution))
            else:
                gap = min((steps + 1) // 2, LONGEST_GAP)
            due.append(min(steps, due[-1] + gap))
        return due[1:] or due


def pendulum_at(hertz: int) -> Task:
    """Pendulum at another control rate, with ten-second episodes and the same reward a second."""
    wrappers = ({"benchmarks.wrappers.PendulumRate": {"hertz": hertz}},)
    return Task("Pendulum-v1", -200, 10 * hertz, wrappers, {"max_episode_steps": 10 * hertz}, hertz / 20)


def sensed(env_id: str, goal: float | None, count: int, noise: float = 0.05, rig: bool = False) -> Task:
    """Seen through its first `count` numbers. The whole rig also has a lagging actuator, and late and lost readings."""
    wrappers: Wrappers = ({"benchmarks.rig.Sensors": {"count": count, "noise": noise}},)
    wrappers += ("benchmarks.rig.Lag", "benchmarks.rig.Network") * rig
    irl = {"observer": True} | ({"policy": "MultiInputPolicy"} if rig else {})
    return Task(env_id, goal, 500 if goal else None, wrappers, irl=irl)


# The motor's penalty for a trip is made for a discount of 0.9. Its episodes have no end of their own.
MOTOR = Task(
    "MotorCurrents-v0",
    irl={"dt": 1e-4},
    peers={"gamma": 0.9},
    pi={"track": {5: 14, 6: 15}, "gains": [[9.03, 0.78], [30.9, 0.95]]},
    test_kwargs={"max_episode_steps": 1_000},
    readings={"trips": "sum", "current_error": "mean"},
)
TRACKING_MOTOR = replace(MOTOR, irl=MOTOR.irl | {"track": MOTOR.pi["track"]})
MOTOR_LIMIT = [0.5 if index in MOTOR.pi["track"] else inf for index in range(16)]
REACTOR = Task(
    "Reactor-v0",
    irl={"track": {0: 2}},
    pi={"track": {0: 2}, "gains": [[-173, -47.6]], "start": 299},
    readings={"offset": "mean", "violations": "sum"},
)

TASKS = {
    "Pendulum-v1": Task("Pendulum-v1", -200, 100),
    "MountainCarContinuous-v0": Task("MountainCarContinuous-v0", 90, 500),
    "CartPole-v1": Task("CartPole-v1", 475, 500),
    "LunarLanderContinuous-v3": Task("LunarLanderContinuous-v3", 200),
    "InvertedPendulum-v5": Task("InvertedPendulum-v5", 950, 500),
    "motor-currents": MOTOR,
    "motor-tracking": TRACKING_MOTOR,
    "motor-limit": replace(
        TRACKING_MOTOR,
        irl=TRACKING_MOTOR.irl | {"constraints": [[-side for side in MOTOR_LIMIT], MOTOR_LIMIT]},
        pi=MOTOR.pi | {"allowed": [-0.49, 0.49]},
        penalty=1,
        readings=MOTOR.readings | {"violations": "sum"},
    ),
    "reactor": REACTOR,
    "reactor-band": replace(
        REACTOR,
        irl=REACTOR.irl | {"constraints": [[-inf, BAND[0], -inf], [inf, BAND[1], inf]]},
        # At rest, the temperature alone fixes the concentration.
        pi=REACTOR.pi | {"allowed": [1 / (1 + rate_constant(temperature)) for temperature in BAND[::-1]]},
        penalty=10,
    ),
    "Pendulum-noisy": sensed("Pendulum-v1", -220, 2),
    "Pendulum-rig": sensed("Pendulum-v1", -310, 2, rig=True),
    "InvertedPendulum-rig": sensed("InvertedPendulum-v5", 850, 2, rig=True),
    "Hopper-positions": sensed("Hopper-v4", None, 5, noise=0),
    "Pendulum-100Hz": pendulum_at(100),
    "Pendulum-200Hz": pendulum_at(200),
    "Pendulum-rate7": Task("Pendulum-v1", -220, 250, irl={"max_rate": 7}),
    "Pendulum-delay4": Task("Pendulum-v1", -230, 250, ({"sb3_irl.wrappers.ActionDelay": {"delay": 4}},), irl={"delay": 4}),
}


def find_task(name: str) -> Task:
    """A task of the table above, `dmc-DOMAIN-TASK` for one of the DeepMind Control Suite, or else any Gymnasium id."""
    match name.split("-"):
        case ["dmc", domain, task]:
            return Task("ControlSuite-v0", env_kwargs={"domain": domain, "task": task})
    return TASKS.get(name, Task(name))
