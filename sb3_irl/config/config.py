"""From what the user gives, and a preset, to the options in force at each moment."""

import math
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass
from typing import Any, Self

from sb3_irl.config.checks import refuse_unknown
from sb3_irl.config.options import DECLARATIONS, HORIZON_STEPS, Options, Task, steps_in_reference
from sb3_irl.config.presets import PRESETS
from sb3_irl.config.schedules import KINDS, Lesson, Schedule

#: A head start has halved after this many reference steps of experience; later under a rate limit, which makes
#: the action one more state to explore.
HEAD_START_STEPS, LIMITED_HEAD_START_STEPS = 1_000, 2_500
#: The ESE is trusted when collocation points have this mean weight; an observer, whose doubt is partly noise, at the second.
TRUSTED = 0.9, 0.6
#: A plant with so many actions may be a body, which can fall over without terminating. Short sight would pay it to dive.
BODY = 3
#: After a careful lesson, the entropy of each action starts this much lower.
CARE = 1.5
#: The terms that read a state as one step's observation, and the paper's choices that do.
MEMORYLESS_TERMS = "kolmogorov", "state_lipschitz", "generator", "score", "action_lipschitz"
MEMORYLESS = {"preset": "paper", "increment": "euler", "timing": "previous", "diffusion": "full", "storage": "bernoulli"}


def _refuse_conflicts(options: Options) -> None:
    papers = [f"{name}={value!r}" for name, value in MEMORYLESS.items() if getattr(options, name) == value]
    papers += [f"the term {name!r}" for name in MEMORYLESS_TERMS if options.terms[name]]
    for name in ("observer", "track", "constraints", "guide"):
        if getattr(options, name) and papers:
            raise ValueError(f"{name} is built on the default method, and cannot be combined with the paper's {papers[0]}")
    if options.track and options.terms["collocation"]:
        raise ValueError("track cannot use the term 'collocation': its policy reads a history that the ESE does not imagine")
    if options.track and options.stride > 1:
        raise ValueError(f"track learns one step at a time; got reference_dt={options.reference_dt:g}. Leave that out.")


@dataclass(frozen=True)
class Config:
    """The options' final values, and the schedules on which defaults approach them."""

    options: Options
    schedules: Mapping[str, Schedule]

    @classmethod
    def of(cls, task: Task, **given: Any) -> Self:
        """Check what is given. An option that is None, or left out, takes its preset's value."""
        return cls._resolve(task, given, None)

    def amend(self, loading: bool = False, **given: Any) -> Self:
        """With these options changed and all else as it was. None returns an option to its preset's value."""
        amended = self._resolve(self.options.task, given, self)
        for name in given:
            old, new, changes = getattr(self.options, name), getattr(amended.options, name), DECLARATIONS[name].changes
            if name == "max_rate" and (old is None) != (new is None):  # the APG of a limited plant has other outputs
                changes = "never"
            if old != new and changes != "always" and not (loading and changes == "on load"):
                remedies = [f"model.controller({name}=...)"] * (name in ("dt", "max_rate", "delay"))
                remedies += [f"IRL.load(path, {name}=...)"] * (changes == "on load")
                remedy = f"Use {' or '.join([*remedies, 'a new model'])}."
                raise ValueError(f"{name}={given[name]!r} does not fit this model, which has {name}={old!r}. {remedy}")
        return amended

    @classmethod
    def _resolve(cls, task: Task, arguments: dict[str, Any], earlier: Config | None) -> Self:
        refuse_unknown("IRL", arguments, DECLARATIONS)
        if isinstance(arguments.get("target_entropy"), str) and arguments["target_entropy"] == "auto":
            arguments["target_entropy"] = None
        given = {name: value for name, value in arguments.items() if value is not None}
        kept = DECLARATIONS.keys() - arguments.keys() if earlier else set()
        names = frozenset(given) | (earlier.options.given & kept if earlier else set())
        if "gradient_steps" in given and "update_ratio" not in names:  # SAC's meaning of gradient_steps=-1
            given["update_ratio"], kept = 1.0, kept - {"update_ratio"}
        # A default may read the options above it, so they are filled in one by one.
        options, schedules = object.__new__(Options), {}
        values = vars(options)
        values.update(task=task, given=names)
        for name, declaration in DECLARATIONS.items():
            preset = PRESETS[values.get("preset", "default")]
            schedule = None if name in given or name in preset else declaration.schedule
            default = preset.get(name, declaration.default)
            default = default(options) if callable(default) else default
            if earlier and name in kept:
                value, schedule = getattr(earlier.options, name), earlier.schedules.get(name)
            elif name == "terms" and name in given:
                if not isinstance(given[name], Mapping):
                    raise ValueError(f"{name} must be a dict; got {given[name]!r}")
                value = {**(earlier.options.terms if earlier else default), **given[name]}
            else:
                value = given.get(name, default)
            values[name] = declaration.check(name, value)
            if schedule:
                schedules[name] = schedule
        _refuse_conflicts(options)
        return cls(options, schedules)

    def restate_step(self, dt: float) -> Config:
        """The same step, with its true length in seconds in place of a guess."""
        return (
            replace(self, options=replace(self.options, dt=dt, reference_dt=dt / self.options.h))
            if dt != self.options.dt
            else self
        )

    def trusts(self, weight: float) -> bool:
        return weight >= TRUSTED[self.options.observer]

    def scarcity(self, experience: int) -> float:
        """The share of a head start that is left: 1 without experience, then falling to 0."""
        half_life = HEAD_START_STEPS if self.options.max_rate is None else LIMITED_HEAD_START_STEPS
        return 1 / (1 + (experience * self.options.h / half_life) ** 2)

    def at(
        self,
        experience: int,
        ends: bool = False,
        longest_horizon: float = math.inf,
        lesson: Lesson | None = None,
        trusted: bool = False,
    ) -> Options:
        """The options in force after so many transitions.

        :param ends: whether episodes terminate. The default discount then looks further from the start, to see that coming.
        :param longest_horizon: the most steps that the default discount may look ahead
        :param trusted: whether collocation spreads values, so that TD targets need not follow old actions, which biases them.
            The news of a termination still needs them.
        """
        options, scarcity = self.options, self.scarcity(experience)
        values: dict[str, Any] = {
            name: schedule.at(getattr(options, name), experience, scarcity) for name, schedule in self.schedules.items()
        }
        if "gamma" in values:
            falls = ends or options.task.n_actions >= BODY
            values["gamma"] = min(max(values["gamma"], falls * (1 - 1 / HORIZON_STEPS[0])), 1 - 1 / longest_horizon)
        if "policy_delay" in values:
            values["policy_delay"] = round(values["policy_delay"])
        if "n_steps" in values:  # never less than a reference step
            values["n_steps"] = max(
                round(values["n_steps"]) * (ends or not trusted), min(steps_in_reference(options.h), options.n_steps)
            )
        deference = lesson.deference(experience, options.h) if lesson else 0.0
        values["terms"] = {**options.terms, "imitation": options.terms["imitation"] * deference}
        if lesson and lesson.careful and "target_entropy" not in options.given:
            values["target_entropy"] = options.target_entropy - CARE * options.task.n_actions * deference**0.5
        return replace(options, **values)

    def record(self) -> dict[str, Any]:
        """Plain values, as a model's attributes and its file hold them."""
        schedules = {name: [type(schedule).__name__, schedule.start] for name, schedule in self.schedules.items()}
        values = {name: getattr(self.options, name) for name in DECLARATIONS}
        return values | {"given": sorted(self.options.given), "schedules": schedules}

    @classmethod
    def from_record(cls, task: Task, record: Mapping[str, Any]) -> Self:
        """Options that were added since the record was made take their defaults."""
        record = {**cls.of(task, **{name: record[name] for name in ("preset", "dt", "max_rate")}).record(), **record}
        values = {name: declaration.check(name, record[name]) for name, declaration in DECLARATIONS.items()}
        schedules = {name: KINDS[kind](start) for name, (kind, start) in record["schedules"].items()}
        return cls(Options(task, frozenset(record["given"]), **values), schedules)
