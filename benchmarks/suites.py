"""Which runs make up each benchmark, and their budgets in steps."""

from benchmarks.records import Run

PENDULUM, MOUNTAIN_CAR, CART_POLE = CLASSIC = "Pendulum-v1", "MountainCarContinuous-v0", "CartPole-v1"
LOCOMOTION = "Hopper-v4", "Walker2d-v4", "HalfCheetah-v4", "Ant-v4"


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
        *(run for task in LOCOMOTION[:2] for run in runs(task, 3, {"irl": 100_000})),
        *(run for task in LOCOMOTION[2:] for run in runs(task, 3, {"irl": 50_000})),
    ],
    "quick": [
        run
        for task in CLASSIC
        for run in runs(task, 1, {"irl": 4_000, "irl-paper": 4_000, "ddpg": 2_000, "a2c": 4_000, "ppo": 4_000, "trpo": 4_000})
    ],
}
