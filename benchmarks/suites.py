"""Which runs make up each benchmark, and their budgets in steps."""

from benchmarks.agents import CORE, IDLE, RIVAL, RIVALS, SEARCH, SWEEP, TRUST
from benchmarks.records import Run

PENDULUM, MOUNTAIN_CAR, CART_POLE = CLASSIC = "Pendulum-v1", "MountainCarContinuous-v0", "CartPole-v1"
HARDWARE = "Pendulum-100Hz", "Pendulum-200Hz", "Pendulum-rate7", "Pendulum-delay4"
HOPPER, WALKER, CHEETAH, ANT, HUMANOID = LOCOMOTION = "Hopper-v4", "Walker2d-v4", "HalfCheetah-v4", "Ant-v4", "Humanoid-v4"
CONTROL_SUITE = (
    "dmc-pendulum-swingup",
    "dmc-cartpole-swingup_sparse",
    "dmc-finger-turn_hard",
    "dmc-finger-spin",
    "dmc-reacher-hard",
    "dmc-fish-swim",
    "dmc-cheetah-run",
    "dmc-walker-walk",
    "dmc-walker-run",
    "dmc-quadruped-walk",
)
LUNAR_LANDER, MOTOR, POLE = "LunarLanderContinuous-v3", "motor-currents", "InvertedPendulum-v5"
NOISY, RIG, POLE_RIG, POSITIONS = SENSORS = "Pendulum-noisy", "Pendulum-rig", "InvertedPendulum-rig", "Hopper-positions"
REACTOR, BAND, TRACKING, LIMIT = SET_POINTS = "reactor", "reactor-band", "motor-tracking", "motor-limit"
#: Never used to choose a default. Tuning on one of these means replacing it here.
(PUSHER,) = HELD_OUT = ("Pusher-v5",)
#: Where the published results are compared, and the length of a long run.
COMMON_STEPS, LONG_STEPS = 50_000, 300_000


def runs(task: str, seeds: int, budgets: dict[str, int]) -> list[Run]:
    """These agents and the idle one. Seeds count from 0; the defaults were tuned on seeds from 100 up."""
    return [
        Run(task, IDLE, 0, 0),
        *(Run(task, agent, seed, steps) for agent, steps in budgets.items() for seed in range(seeds)),
    ]


def duels(budgets: dict[str, int]) -> list[Run]:
    """On each task, three seeds of the defaults and one of the rival. Every task's first seed comes first."""
    listed = (run for task, steps in budgets.items() for run in runs(task, 3, {"irl": steps}) + runs(task, 1, {RIVAL: steps}))
    return sorted(listed, key=lambda run: run.seed)


def distinct(listed: list[Run]) -> list[Run]:
    """One run for each result file: a long run serves for a shorter one, and the idle agent takes no steps."""
    longest: dict[tuple[str, str, int], int] = {}
    for run in listed:
        key, steps = ((run.task, IDLE, 0), 0) if run.agent == IDLE else ((run.task, run.agent, run.seed), run.steps)
        longest[key] = max(steps, longest.get(key, 0))
    return [Run(*key, steps) for key, steps in longest.items()]


SUITES = {
    "control-suite": duels(dict.fromkeys(CONTROL_SUITE, COMMON_STEPS)),
    "locomotion": duels(dict.fromkeys(LOCOMOTION, COMMON_STEPS)),
    "long": [run for task in (WALKER, ANT) for run in (Run(task, IDLE, 0, 0), Run(task, "irl", 1, LONG_STEPS))],
    "other": duels({MOUNTAIN_CAR: 10_000, LUNAR_LANDER: COMMON_STEPS, MOTOR: 15_000}),
    "race": [
        *runs(PENDULUM, 10, {"irl": 1_500}),
        *runs(PENDULUM, 5, {"sac": 6_000, "sbx-sac": 6_000}),
        *runs(PENDULUM, 3, {"crossq": 6_000, RIVAL: 6_000}),
    ],
    "paper": [
        *runs(PENDULUM, 5, {"irl": 1_500, "irl-paper": 30_000, "ddpg": 7_000, "sac": 6_000}),
        *runs(PENDULUM, 5, {"a2c": 60_000, "ppo": 100_000, "trpo": 100_000}),
        *runs(PENDULUM, 3, {"td3": 6_000, "tqc": 6_000, "crossq": 6_000}),
        *runs(MOUNTAIN_CAR, 5, {"irl": 10_000, "irl-paper": 10_000, "ddpg": 10_000}),
        *runs(MOUNTAIN_CAR, 5, {"a2c": 100_000, "ppo": 20_000, "trpo": 40_000}),
        *runs(CART_POLE, 5, {"irl": 6_000, "irl-paper": 20_000, "ddpg": 10_000}),
        *runs(CART_POLE, 5, {"a2c": 40_000, "ppo": 40_000, "trpo": 40_000}),
    ],
    "hardware": [
        *runs("Pendulum-rate7", 5, {"irl": 5_000}),
        *runs("Pendulum-rate7", 3, {"sac-limited": 5_000}),
        *runs("Pendulum-delay4", 3, {"irl": 2_000, "sac-history": 10_000}),
        *runs("Pendulum-100Hz", 3, {"irl": 6_000, "sbx-sac": 15_000, "sbx-ddpg": 15_000}),
        *runs("Pendulum-200Hz", 3, {"irl": 30_000, "sbx-sac": 30_000, "sbx-ddpg": 30_000}),
    ],
    "sensors": [
        *runs(NOISY, 5, {"irl": 4_000, "sac-stacked": 4_000, "recurrent-ppo": 4_000}),
        *(
            run
            for task in (RIG, POLE_RIG)
            for run in runs(task, 3, dict.fromkeys(("irl", "sac-stacked", "recurrent-ppo"), 5_000))
        ),
        *runs(POSITIONS, 3, dict.fromkeys(("irl", "sac-stacked", "recurrent-ppo"), 100_000)),
        *runs(PENDULUM, 3, {"irl": 1_500, "irl-observer": 1_500}),
        *runs(POLE, 3, {"irl": 3_000}),
    ],
    "set-points": [
        *(Run(task, "pi", 0, 0) for task in SET_POINTS),
        *runs(REACTOR, 3, {"irl": 6_000}),
        *runs(TRACKING, 3, {"irl": 30_000}),
        *(
            run
            for task in (BAND, LIMIT)
            for run in runs(task, 3, dict.fromkeys(("irl", "irl-unconstrained", "sac-fined"), 6_000))
        ),
    ],
    "glitches": runs(HOPPER, 3, {"irl": COMMON_STEPS, "irl-glitches": COMMON_STEPS})
    + runs(PENDULUM, 3, {"irl": 1_500, "irl-glitches": 1_500}),
    "smoothness": runs(HOPPER, 3, dict.fromkeys(("irl", *SWEEP, *RIVALS), COMMON_STEPS)),
    "ablation": [
        *runs(PENDULUM, 5, dict.fromkeys(("irl", *CORE, *TRUST, "irl-smoothness-0"), 1_500)),
        *runs(POLE, 3, dict.fromkeys(("irl", *CORE, *TRUST), 3_000)),
        *runs(MOUNTAIN_CAR, 3, dict.fromkeys(("irl", *CORE, *TRUST, SEARCH), 5_000)),
        *runs(CHEETAH, 3, {"irl": COMMON_STEPS} | dict.fromkeys(CORE, COMMON_STEPS // 2)),
    ],
    "held-out": [
        *runs(PUSHER, 3, {"irl": 20_000}),
        *runs(PUSHER, 1, {"sac": 20_000}),
    ],
    "quick": [
        run
        for task in CLASSIC
        for run in runs(task, 1, {"irl": 4_000, "irl-paper": 4_000, "ddpg": 2_000, "a2c": 4_000, "ppo": 4_000, "trpo": 4_000})
    ],
}
