"""Which runs make up each benchmark, and their budgets in steps."""

from benchmarks.agents import ABLATIONS, RIVALS, SWEEP
from benchmarks.records import Run

PENDULUM, MOUNTAIN_CAR, CART_POLE = CLASSIC = "Pendulum-v1", "MountainCarContinuous-v0", "CartPole-v1"
HOPPER, WALKER, CHEETAH, ANT = LOCOMOTION = "Hopper-v4", "Walker2d-v4", "HalfCheetah-v4", "Ant-v4"
#: Never used to choose a default. Tuning on one of these means replacing it here.
HUMANOID, PUSHER = HELD_OUT = "Humanoid-v4", "Pusher-v5"


def runs(task: str, seeds: int, budgets: dict[str, int]) -> list[Run]:
    """Seeds count from 0. The defaults were tuned on seeds from 100 up."""
    return [Run(task, agent, seed, steps) for agent, steps in budgets.items() for seed in range(seeds)]


SUITES = {
    "race": runs(PENDULUM, 10, {"irl": 10_000}) + runs(PENDULUM, 5, {"sac": 6_000, "sbx-sac": 6_000}),
    "paper": [
        *runs(PENDULUM, 5, {"irl": 10_000, "irl-paper": 30_000, "ddpg": 7_000, "sac": 6_000}),
        *runs(PENDULUM, 5, {"a2c": 60_000, "ppo": 100_000, "trpo": 100_000}),
        *runs(PENDULUM, 3, {"td3": 6_000, "tqc": 6_000, "crossq": 6_000}),
        *runs(MOUNTAIN_CAR, 5, {"irl": 10_000, "irl-paper": 10_000, "ddpg": 10_000}),
        *runs(MOUNTAIN_CAR, 5, {"a2c": 100_000, "ppo": 20_000, "trpo": 40_000}),
        *runs(CART_POLE, 5, {"irl": 20_000, "irl-paper": 20_000, "ddpg": 10_000}),
        *runs(CART_POLE, 5, {"a2c": 40_000, "ppo": 40_000, "trpo": 40_000}),
    ],
    "hardware": [
        *runs("Pendulum-rate7", 5, {"irl": 5_000}),
        *runs("Pendulum-rate7", 3, {"sac-limited": 5_000}),
        *runs("Pendulum-delay4", 3, {"irl": 5_000, "sac-history": 10_000}),
        *runs("Pendulum-100Hz", 3, {"irl": 15_000, "sbx-sac": 15_000, "sbx-ddpg": 15_000}),
        *runs("Pendulum-200Hz", 3, {"irl": 30_000, "sbx-sac": 30_000, "sbx-ddpg": 30_000}),
    ],
    "locomotion": [
        *(run for task in LOCOMOTION for run in runs(task, 3, {"irl": 100_000}) + runs(task, 1, {"sac": 50_000})),
        # On the other two, the zoo's entry is the bare defaults.
        *(run for task in (WALKER, CHEETAH) for run in runs(task, 3, {"irl-bare": 50_000})),
    ],
    "smoothness": runs(HOPPER, 3, {"irl": 100_000} | dict.fromkeys(SWEEP + RIVALS, 50_000)),
    "ablation": [
        *runs(HOPPER, 3, {"irl": 100_000, "sac-fair": 50_000} | dict.fromkeys(ABLATIONS, 50_000)),
        *runs(CHEETAH, 3, {"irl-bare": 50_000} | dict.fromkeys(ABLATIONS, 10_000)),
        *runs(PENDULUM, 5, {"irl": 10_000} | dict.fromkeys(ABLATIONS, 1_500)),
    ],
    "held-out": [
        *runs(HUMANOID, 3, {"irl": 30_000}),
        *runs(PUSHER, 3, {"irl": 20_000}),
        *runs(PUSHER, 1, {"sac": 20_000}),
    ],
    "quick": [
        run
        for task in CLASSIC
        for run in runs(task, 1, {"irl": 4_000, "irl-paper": 4_000, "ddpg": 2_000, "a2c": 4_000, "ppo": 4_000, "trpo": 4_000})
    ],
}
