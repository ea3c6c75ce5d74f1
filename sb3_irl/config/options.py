"""Each of `IRL`'s options, once: its type, its check, its default and its line of help."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn

from sb3_irl.config.checks import Rate, choice, number, positive, rate, whole
from sb3_irl.config.schedules import AffordableGrowth, GrowingHorizon, HeadStart, Schedule

#: Each control step rolls the ESE through the whole queue, so the time of a step grows with the delay.
LONGEST_DELAY = 100
INITIAL_TEMPERATURE = 0.1
#: The reference step in seconds, and the step that learning assumes for a plant that states none.
STANDARD_DT = 0.05
#: A reference step is at most this share of the discount's horizon.
HORIZON_SHARE = 1 / 40
#: The default horizon in seconds, and the fewest and the most steps that it may span.
HORIZON, HORIZON_STEPS = 2.0, (100, 300)
#: The most decisions in the rollout of a collocation point.
MOST_DECISIONS = 3
#: While no reward has told one state from another, the default warm-up comes back, at most until this step.
LONGEST_SEARCH = 50_000

#: Each loss term's network. The name also serves as its function, its weight and its log key.
TERMS = {
    "td": "critic",
    "collocation": "critic",
    "kolmogorov": "critic",
    "likelihood": "estimator",
    "prediction": "estimator",
    "termination": "estimator",
    "state_lipschitz": "estimator",
    "improvement": "actor",
    "generator": "actor",
    "score": "actor",
    "action_lipschitz": "actor",
    "range": "actor",
    "temperature": "actor",
}

type Check = Callable[[str, Any], Any]


class Task(NamedTuple):
    """What the plant shows, from which defaults follow."""

    n_actions: int
    dt: float = STANDARD_DT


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


class Frozen(dict[str, Any]):
    """A dict that refuses changes in place, which would bypass the checks."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("An option cannot be changed in place. Assign a new value, as in model.terms = {'td': 1}.")

    __setitem__ = __delitem__ = __ior__ = update = setdefault = pop = popitem = clear = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return Frozen, (dict(self),)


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
    return max(dt, min(STANDARD_DT, HORIZON_SHARE * (dt / (1 - gamma) if gamma < 1 else math.inf)))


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

    # What is wanted.
    gamma: float = _option(
        _share,
        lambda o: 1 - 1 / min(max(HORIZON / o.dt, HORIZON_STEPS[0]), HORIZON_STEPS[1]),
        "The discount for one step.",
        schedule=GrowingHorizon(0.99),
    )
    reference_dt: float = _option(
        positive,
        lambda o: reference_step(o.dt, o.gamma if "gamma" in o.given else 0.99),
        "The unit of time, in seconds.",
        changes="never",
    )
    smoothness: float = _option(number, 3.0, "The cost of moving the action; 0 is none.", schedule=AffordableGrowth(0.5))

    # Exploration.
    learning_starts: int = _option(whole, lambda o: round(100 * _joints(o) / o.h), "Steps of warm-up, once in a model's life.")
    warmup_correlation: float = _option(
        _share, lambda o: 0.9 ** _joints(o), "The warm-up's correlation over one reference step."
    )
    warmup_std: float = _option(number, lambda o: _joints(o) ** -0.5, "The warm-up's spread, before tanh.")
    # Under a rate limit the noise drives the action's rate, which is one lag already. At 1 no noise would pass.
    noise_correlation: float = _option(
        partial(number, high=0.99),
        lambda o: 0.5 if o.max_rate is None else 0.0,
        "The lag on exploration noise, over one reference step; 0 is white noise.",
    )
    ent_coef: str | float = _option(_ent_coef, "auto", "As in SAC, but in units of a typical reward.")
    # One action can be precise; a body with many joints needs more noise in each to find a gait.
    target_entropy: float = _option(
        partial(number, low=-math.inf),
        lambda o: -0.75 - 0.25 * o.task.n_actions,
        "The entropy of the increment over one reference step.",
    )

    # Updates.
    learning_rate: float | Callable[[float], float] = _option(
        lambda name, value: value if callable(value) else number(name, value),
        1e-3,
        "A number, or a schedule as in SAC.",
        schedule=HeadStart(6),
    )
    train_freq: tuple[int, str] = _option(_train_freq, 1, "The length of a rollout, as in SAC.")
    gradient_steps: int = _option(partial(whole, low=-1), -1, "From 0 up: updates after each rollout, as in SAC.")
    update_ratio: float = _option(
        number, 1.0, "Updates for each transition, while `gradient_steps` is −1.", schedule=HeadStart(3)
    )
    policy_delay: int = _option(_count, 3, "Critic updates for each update of the APG and the ESE.", schedule=HeadStart(0.5))
    batch_size: int = _option(_count, 96, "Replayed transitions in an update.")
    buffer_size: int = _option(_count, 1_000_000, "Transitions that the replay buffer holds.", changes="on load")
    n_steps: int = _option(
        partial(whole, low=1, high=1_000), lambda o: min(steps_in_reference(o.h), 20), "The length of TD targets."
    )
    tau: float = _option(_share, 0.02, "How fast the target critic follows.", schedule=HeadStart(5))
    target_update_interval: int | str = _option(
        lambda name, value: value if value == "rollout" else _count(name, value),
        1,
        'Updates between target updates; `"rollout"` is once before each rollout\'s updates.',
    )
    pessimism: float = _option(_share, 1.0, "Targets use the critics' mean at 0 and their minimum at 1.")
    collocation_ratio: float = _option(
        partial(positive, high=100), 0.25, "Collocation points for each replayed transition.", schedule=HeadStart(6)
    )
    terms: Mapping[str, float] = _option(
        _terms,
        {"td": 1, "collocation": 1, "likelihood": 1, "prediction": 50, "termination": 1, "improvement": 1, "temperature": 1},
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

    def searches(self, experience: int) -> bool:
        """Whether the warm-up may come back. A length that the user gives is kept to."""
        return self.preset == "default" and "learning_starts" not in self.given and experience < LONGEST_SEARCH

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
        return steps if steps > MOST_DECISIONS else 1

    @property
    def n_decisions(self) -> int:
        """How many decisions a TD target spans."""
        return self.n_steps // self.stride

    @property
    def span(self) -> float:
        """The time of one decision, in reference steps."""
        return self.stride * self.h


DECLARATIONS: dict[str, Declaration] = {each.name: each.metadata["declaration"] for each in fields(Options) if each.metadata}
