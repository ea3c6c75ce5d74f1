"""Each of `IRL`'s options, once: its type, its check, its default and its line of help."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Literal, NamedTuple

from sb3_irl.config.checks import Bounds, Frozen, Rate, box, choice, flag, function, number, pairs, positive, rate, whole
from sb3_irl.config.schedules import GrowingHorizon, HeadStart, Schedule

#: Each control step rolls the ESE through the whole queue, so the time of a step grows with the delay.
LONGEST_DELAY = 100
INITIAL_TEMPERATURE = 0.1
#: The reference step in seconds, and the step that learning assumes for a plant that states none.
STANDARD_DT = 0.05
#: A reference step is at most this share of the discount's horizon.
HORIZON_SHARE = 1 / 100
#: The default horizon in seconds, and the fewest and the most steps that it may span.
HORIZON, HORIZON_STEPS = 2.0, (100, 300)
#: The steps of a TD target. A reference step of more steps than this is learned as one decision.
TD_STEPS = 3
#: While no reward has told one state from another, the default warm-up comes back, at most until this step.
LONGEST_SEARCH = 50_000
#: More environments than this add data and no updates. Each must take some steps, whatever their number, to get anywhere.
MOST_ENVS = 8
#: Updates for each transition when the head start begins.
FIRST_UPDATE_RATIO = 3

#: Each loss term's network. The name also serves as its function, its weight and its log key.
TERMS = {
    "td": "critic",
    "collocation": "critic",
    "kolmogorov": "critic",
    "likelihood": "estimator",
    "prediction": "estimator",
    "termination": "estimator",
    "forecast": "estimator",
    "state_lipschitz": "estimator",
    "improvement": "actor",
    "imitation": "actor",
    "generator": "actor",
    "score": "actor",
    "action_lipschitz": "actor",
    "range": "actor",
    "temperature": "actor",
}
DEFAULT_TERMS = dict.fromkeys(("td", "collocation", "likelihood", "termination", "improvement", "temperature"), 1.0)
DEFAULT_TERMS |= {"prediction": 10.0, "forecast": 10.0, "imitation": 10.0}
#: A tracking APG reads a history that the ESE cannot imagine. Its moves are clipped, and only `range` has a slope out there.
TRACKING_TERMS = {"collocation": 0.0, "range": 0.3}
#: An observer's one-step targets are its own estimates, so they serve for its diffusion, and the forecast teaches its drift.
OBSERVER_TERMS = {"prediction": 0.0, "likelihood": 0.01}

type Check = Callable[[str, Any], Any]


class Task(NamedTuple):
    """What the plant shows, from which defaults follow."""

    n_actions: int
    dt: float = STANDARD_DT
    n_envs: int = 1

    @property
    def crowd(self) -> float:
        """How many transitions count as one, in the defaults that are counted in transitions."""
        return max(self.n_envs / MOST_ENVS, 1.0)


class Declaration(NamedTuple):
    """One option.

    :param default: a value, or a function of the options above it
    :param schedule: how the default changes with experience
    :param changes: whether a model that exists takes a new value at any time, only from `IRL.load`, or never
    """

    check: Check
    default: Any
    help: str
    schedule: Schedule | None = None
    changes: Literal["always", "on load", "never"] = "always"


def initial_temperature(ent_coef: str | float) -> float:
    """α at the start, from "auto", "auto_0.1" or a number."""
    start = INITIAL_TEMPERATURE if ent_coef == "auto" else str(ent_coef).removeprefix("auto_")
    return number(f"The value in ent_coef={ent_coef!r}", start)


def steps_in_reference(h: float) -> int:
    """How many steps of length h cover a reference step, give or take a tenth of one."""
    return max(math.ceil(1 / h - 0.1), 1)


def reference_step(dt: float, gamma: float) -> float:
    """50 ms, but no longer than a small share of the horizon, and no shorter than one step.

    A fixed unit alone would freeze the action of a 1 kHz plant whose horizon is a tenth of a second.
    Both limits are times, so the result is the same at any rate that keeps the horizon.
    """
    return max(dt, min(STANDARD_DT, dt * round(HORIZON_SHARE / (1 - gamma), 9) if gamma < 1 else math.inf))


def _option(check: Check, default: object, help: str, **rest: Any) -> Any:
    return field(metadata={"declaration": Declaration(check, default, help, **rest)})


def _one_of(*choices: str) -> Check:
    return partial(choice, choices=choices)


def _ent_coef(name: str, value: Any) -> str | float:
    if isinstance(value, str) and value.startswith("auto"):
        positive(f"The start of {name}={value!r}", initial_temperature(value))
        return value
    return number(name, value)


def _train_freq(name: str, value: Any) -> tuple[int, str]:
    count, unit = value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    return whole(name, count, 1), choice(f"The unit of {name}", getattr(unit, "value", unit), ("step", "episode"))


def _terms(name: str, value: Mapping[str, Any]) -> Frozen:
    weights = {choice(f"Each key of {name}", key, TERMS): number(f"{name}[{key!r}]", value[key]) for key in value}
    return Frozen(dict.fromkeys(TERMS, 0.0) | weights)


def _joints(options: Options) -> int:
    """More joints need a longer, quicker and gentler warm-up: any other throws a body over, and it then learns to crawl."""
    return min(options.task.n_actions, 10)


_count, _share = partial(whole, low=1), partial(number, high=1)


@dataclass(frozen=True)
class Options:
    """The values in force. Make one with `Config.of`."""

    task: Task
    #: The names of the options that the user gave.
    given: frozenset[str]

    preset: str = _option(_one_of("default", "paper"), "default", "The defaults, or the method as published.", changes="never")

    # Facts about the plant.
    dt: float = _option(positive, lambda o: o.task.dt, "Seconds a step.", changes="never")
    max_rate: Rate | None = _option(
        rate, None, "A hard limit in action units a second: a scalar, or one a dimension.", changes="on load"
    )
    delay: int = _option(
        partial(whole, high=LONGEST_DELAY), 0, "The plant's own delay in steps, which IRL compensates.", changes="on load"
    )
    observer: bool = _option(
        flag, False, "The observation is not the state: it is noisy, partial or of varying age.", changes="never"
    )
    real_time: bool = _option(flag, False, "The plant sets the pace, and updates run in a second process.")

    # What is wanted.
    track: Mapping[int | str, int | str] | None = _option(
        pairs, None, "`{measured: set point}`, as indices or keys of the observation: follow with no offset.", changes="never"
    )
    constraints: Bounds | Mapping[str, Bounds] | None = _option(
        box, None, "A `Box` on the observation, with infinities where free: stay inside.", changes="on load"
    )
    gamma: float = _option(
        _share,
        lambda o: 1 - 1 / min(max(HORIZON / o.dt, HORIZON_STEPS[0]), HORIZON_STEPS[1]),
        "The discount for one step.",
        schedule=GrowingHorizon(0.975),
    )
    reference_dt: float = _option(
        positive,
        lambda o: o.dt if o.track else reference_step(o.dt, o.gamma if "gamma" in o.given else 0.99),
        "The unit of time, in seconds.",
        changes="never",
    )
    smoothness: str | float = _option(
        lambda name, value: value if value == "auto" else number(name, value),
        "auto",
        "The cost of moving the action; 0 is none.",
    )

    # Exploration.
    guide: Callable[[Any], Any] | None = _option(
        function, None, "An existing controller, from observation to action: start from it, and fall back on it."
    )
    # A fence can only hold once the ESE has begun to learn.
    learning_starts: int = _option(
        whole,
        lambda o: round((20 if o.constraints else 100) * _joints(o) * o.task.crowd / o.h),
        "Steps of warm-up, once in a model's life.",
    )
    warmup_correlation: float = _option(
        _share, lambda o: 0.9 ** _joints(o), "The warm-up's correlation over one reference step."
    )
    warmup_std: float = _option(
        number, lambda o: (0.3 if o.constraints else 1) * _joints(o) ** -0.5, "The warm-up's spread, before tanh."
    )
    # Under a rate limit the noise drives the action's rate, which is one lag already. At 1 no noise would pass.
    noise_correlation: float = _option(
        partial(number, high=0.99),
        lambda o: 0.5 if o.max_rate is None else 0.0,
        "The lag on exploration noise, over one reference step; 0 is white noise.",
    )
    ent_coef: str | float = _option(_ent_coef, "auto", "As in SAC, but in units of a typical reward.")
    target_entropy: float = _option(
        partial(number, low=-math.inf),
        lambda o: -0.75 * o.task.n_actions,
        "The entropy of the increment over one reference step.",
    )

    # Updates.
    learning_rate: float | Callable[[float], float] = _option(
        lambda name, value: value if callable(value) else number(name, value),
        1.5e-3,
        "A number, or a schedule as in SAC.",
        schedule=HeadStart(4),
    )
    train_freq: tuple[int, str] = _option(_train_freq, 1, "The length of a rollout, as in SAC.")
    gradient_steps: int = _option(partial(whole, low=-1), -1, "From 0 up: updates after each rollout, as in SAC.")
    update_ratio: float = _option(
        number, 1.0, "Updates for each transition, while `gradient_steps` is −1.", schedule=HeadStart(FIRST_UPDATE_RATIO)
    )
    policy_delay: int = _option(_count, 3, "Critic updates for each update of the APG and the ESE.", schedule=HeadStart(0.5))
    batch_size: int = _option(_count, 128, "Replayed transitions in an update.")
    buffer_size: int = _option(_count, 1_000_000, "Transitions that the replay buffer holds.", changes="on load")
    n_steps: int = _option(
        partial(whole, low=1, high=1_000),
        lambda o: 1 if o.track else min(max(steps_in_reference(o.h), TD_STEPS), 20),
        "The length of TD targets.",
        schedule=HeadStart(0),
    )
    tau: float = _option(_share, 0.01, "How fast the target critic follows.", schedule=HeadStart(10))
    target_update_interval: int | str = _option(
        lambda name, value: value if value == "rollout" else _count(name, value),
        1,
        'Updates between target updates; `"rollout"` is once before each rollout\'s updates.',
    )
    pessimism: float = _option(_share, 1.0, "Targets use the critics' mean at 0 and their minimum at 1.")
    collocation_ratio: float = _option(
        partial(positive, high=100), 0.5, "Collocation points for each replayed transition.", schedule=HeadStart(3)
    )
    terms: Mapping[str, float] = _option(
        _terms,
        lambda o: DEFAULT_TERMS | (TRACKING_TERMS if o.track else {}) | (OBSERVER_TERMS if o.observer else {}),
        "Weights of the loss terms, merged into the preset's.",
    )

    # Where the paper differs.
    lipschitz_bound: float = _option(number, 10.0, "D₁ and D₂ of the Lipschitz penalties.")
    increment: str = _option(
        _one_of("exponential", "euler"),
        "exponential",
        "How the action's SDE is integrated. `max_rate` replaces both.",
        changes="never",
    )
    timing: str = _option(
        _one_of("current", "previous"), "current", "Which observation the next action is computed from.", changes="never"
    )
    diffusion: str = _option(_one_of("diagonal", "full"), "diagonal", "The form of g and σ.", changes="never")
    storage: str = _option(
        _one_of("uniform", "bernoulli"),
        "uniform",
        '`"bernoulli"` keeps transitions with a chance that rises with the reward.',
        changes="on load",
    )

    @property
    def h(self) -> float:
        """The plant's step in reference steps."""
        return self.dt / self.reference_dt

    @property
    def stride(self) -> int:
        """For how many steps learning holds each action.

        One very short step changes Q by less than the critic's error, so on a fast plant a decision lasts a
        reference step. The APG is an SDE, so what it learns over that time also serves at the plant's own rate.
        """
        steps = min(self.n_steps, steps_in_reference(self.h))
        return steps if steps > TD_STEPS else 1

    def searches(self, experience: int) -> bool:
        """Whether the warm-up may come back. A length that the user gives is kept to."""
        free = self.preset == "default" and "learning_starts" not in self.given and not (self.constraints or self.track)
        return free and experience < LONGEST_SEARCH * self.task.crowd

    @property
    def recalls(self) -> bool:
        """Whether the state that the networks read depends on earlier steps."""
        return self.observer or bool(self.track)

    @property
    def span(self) -> float:
        """The time of one decision, in reference steps."""
        return self.stride * self.h


DECLARATIONS: dict[str, Declaration] = {each.name: each.metadata["declaration"] for each in fields(Options) if each.metadata}
