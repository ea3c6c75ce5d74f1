"""What a controller is, apart from its weights: plain values from which its step is built."""

import json
import math
from collections.abc import Callable
from copy import replace
from dataclasses import asdict, dataclass
from typing import Any, Self

from torch import nn

from sb3_irl.config.checks import Rate, positive, rate, whole
from sb3_irl.config.options import LONGEST_DELAY
from sb3_irl.core.actor import ActionGenerator, LimitedGenerator
from sb3_irl.core.control import ControlLaw
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.core.fence import Fence
from sb3_irl.core.mlp import Architecture
from sb3_irl.core.observer import Observer
from sb3_irl.core.senses import Senses
from sb3_irl.core.tracking import Errors, TrackingGenerator
from sb3_irl.deploy.layers import Branches, Layers
from sb3_irl.deploy.step import Stats, Step
from sb3_irl.paper.acting import EulerGenerator, LaggedLaw
from sb3_irl.units.actuator import Actions, Actuator
from sb3_irl.units.encoder import Encoder
from sb3_irl.units.sensor import AGE, Field

#: A full diffusion matrix costs the square of its size in network outputs, and the cube in time.
LARGEST_FULL_DIFFUSION = 64


@dataclass(frozen=True)
class Plant:
    """The facts about a plant that a control step obeys. `sure` is whether `dt` is known, and not guessed."""

    dt: float
    max_rate: Rate | None
    delay: int
    sure: bool = True
    max_age: int = 0

    def deployed(self, dt: float | None, delay: int | None, max_rate: Any, max_age: int | None = None) -> Plant:
        """The same plant as a controller meets it. None is as trained, and keeps a delay in seconds."""
        for name, value in {"max_rate": max_rate, "dt": dt}.items():
            if value is not None and not self.sure:
                raise ValueError(
                    f"{name}={value!r} is in seconds, and the step that this model was trained at is not known. "
                    "State it first, with model.dt = ... or IRL.load(path, dt=...)."
                )
        dt = self.dt if dt is None else positive("dt", dt)
        trained_delay = math.floor(self.delay * self.dt / dt + 0.5)
        delay = whole(f"delay (in steps of {dt:g} s)", trained_delay if delay is None else delay, 0, LONGEST_DELAY)
        max_age = math.ceil(self.max_age * self.dt / dt - 1e-9) if max_age is None else max_age
        max_age = whole("max_age", max_age, 0, LONGEST_DELAY - delay)
        if (delay + max_age) * dt > LONGEST_DELAY * self.dt * (1 + 1e-9):
            raise ValueError(
                f"delay={delay} and max_age={max_age} at dt={dt:g} are longer than "
                f"{LONGEST_DELAY} training steps of {self.dt:g} s"
            )
        max_rate = self.max_rate if max_rate is None else rate("max_rate", max_rate)
        return replace(self, dt=dt, delay=delay, max_rate=max_rate, max_age=max_age)


@dataclass(frozen=True)
class Design:
    """The options of training that give the networks' outputs their meaning.

    :param adaptive: whether a forecast is fitted to its recent errors, which an observer does by itself
    :param tracked: pairs of features, measured and set point
    :param box: the lowest and the highest value that each feature may take
    """

    trained: Plant
    reference_dt: float
    increment: str
    timing: str
    diffusion: str
    adaptive: bool = False
    observer: bool = False
    tracked: tuple[tuple[int, int], ...] = ()
    box: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    @property
    def h(self) -> float:
        return self.trained.dt / self.reference_dt

    def n_states(self, encoder: Encoder, actuator: Actuator) -> int:
        """The size of the ESE's state."""
        return Observer.size(encoder.size, actuator.size) if self.observer else encoder.size

    def n_inputs(self, encoder: Encoder, actuator: Actuator) -> int:
        """The size of the state that the APG and the VE read."""
        n_states = self.n_states(encoder, actuator)
        return 2 * n_states + actuator.size if self.tracked else n_states

    def actor(self, encoder: Encoder, actuator: Actuator, architecture: Architecture) -> ActionGenerator:
        n_states, reach = self.n_states(encoder, actuator), actuator.reach(self.trained.max_rate, self.trained.dt)
        if errors := self._errors(encoder):
            return TrackingGenerator(n_states, errors, actuator.size, architecture, reach, self.h)
        arguments = n_states, actuator.size, architecture, self._full(n_states, actuator.size)
        if reach is not None:
            return LimitedGenerator(*arguments, reach, self.h)
        return EulerGenerator(*arguments) if self.increment == "euler" else ActionGenerator(*arguments)

    def estimator(self, encoder: Encoder, actuator: Actuator, architecture: Architecture) -> StateEstimator:
        arguments = encoder.size, actuator.size, architecture, self.h
        return Observer(*arguments) if self.observer else StateEstimator(*arguments, self._full(encoder.size, actuator.size))

    def law(self, encoder: Encoder, actuator: Actuator, plant: Plant) -> ControlLaw:
        kind, adapts = LaggedLaw if self.timing == "previous" else ControlLaw, self.adaptive and not self.observer
        return kind(
            Senses(plant.dt / self.reference_dt, plant.delay, plant.max_age, self.observer, adapts),
            actuator.rest(),
            actuator.reach(plant.max_rate, plant.dt),
            (encoder.size, self.n_states(encoder, actuator)),
            self._errors(encoder),
            Fence(*self.box) if self.box else None,
        )

    def _errors(self, encoder: Encoder) -> Errors | None:
        return Errors(encoder.n_own, encoder.size) if self.tracked else None

    def _full(self, n_states: int, n_actions: int) -> bool:
        if self.diffusion == "full" and max(n_states, n_actions) > LARGEST_FULL_DIFFUSION:
            raise ValueError(
                f"diffusion='full' is limited to {LARGEST_FULL_DIFFUSION} features and as many actions; "
                f"got {n_states} and {n_actions}. Pass diffusion='diagonal'."
            )
        return self.diffusion == "full"


@dataclass(frozen=True)
class Spec:
    """A whole controller but for its weights.

    :param channels_last: the keys of the images that the plant gives with their channels last ("" if it has no keys)
    :param activation: the name of a class in `torch.nn`
    """

    plant: Plant
    design: Design
    fields: tuple[Field, ...]
    channels_last: tuple[str, ...]
    stats: Stats
    normalize_images: bool
    extractor: Layers | None
    learned: tuple[bool, ...]
    actions: Actions
    activation: str
    actor_widths: tuple[int, ...]
    estimator_widths: tuple[int, ...]

    def build(self) -> Step:
        """The step, with untrained weights."""
        activation: Callable[[], nn.Module] = getattr(nn.modules.activation, self.activation)
        actuator, design = Actuator(self.actions), self.design
        extractor = Branches.of(self.extractor) if self.extractor else None
        aged = design.observer and any(field.key == AGE for field in self.fields)
        encoder = Encoder(self.fields, self.learned, extractor, self.normalize_images, design.tracked, aged)
        actor = design.actor(encoder, actuator, Architecture(self.actor_widths, activation))
        estimator = design.estimator(encoder, actuator, Architecture(self.estimator_widths, activation))
        return Step(self.stats, encoder, actor, estimator, design.law(encoder, actuator, self.plant), actuator)

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = _tuples(json.loads(text))
        values["design"] = Design(**values["design"] | {"trained": Plant(**values["design"]["trained"])})
        values["fields"] = tuple(Field(**field) for field in values["fields"])
        return cls(**values | {"plant": Plant(**values["plant"]), "actions": Actions(**values["actions"])})


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(part) for key, part in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
