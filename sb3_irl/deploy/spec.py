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
from sb3_irl.core.mlp import Architecture
from sb3_irl.deploy.layers import Branches, Layers
from sb3_irl.deploy.step import Stats, Step
from sb3_irl.paper.acting import EulerGenerator, LaggedLaw
from sb3_irl.units.actuator import Actions, Actuator
from sb3_irl.units.encoder import Encoder
from sb3_irl.units.sensor import Field

#: A full diffusion matrix costs the square of its size in network outputs, and the cube in time.
LARGEST_FULL_DIFFUSION = 64


@dataclass(frozen=True)
class Plant:
    """The facts about a plant that a control step obeys. `sure` is whether `dt` is known, and not guessed."""

    dt: float
    max_rate: Rate | None
    delay: int
    sure: bool = True

    def deployed(self, dt: float | None, delay: int | None, max_rate: Any) -> Plant:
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
        if delay * dt > LONGEST_DELAY * self.dt * (1 + 1e-9):
            raise ValueError(f"delay={delay} at dt={dt:g} is longer than {LONGEST_DELAY} training steps of {self.dt:g} s")
        return replace(self, dt=dt, delay=delay, max_rate=self.max_rate if max_rate is None else rate("max_rate", max_rate))


@dataclass(frozen=True)
class Design:
    """The options of training that give the networks' outputs their meaning."""

    trained: Plant
    reference_dt: float
    increment: str
    timing: str
    diffusion: str

    def actor(self, n_states: int, actuator: Actuator, architecture: Architecture) -> ActionGenerator:
        arguments = n_states, actuator.size, architecture, self._full(n_states, actuator.size)
        if (reach := actuator.reach(self.trained.max_rate, self.trained.dt)) is not None:
            return LimitedGenerator(*arguments, reach, self.trained.dt / self.reference_dt)
        return EulerGenerator(*arguments) if self.increment == "euler" else ActionGenerator(*arguments)

    def estimator(self, n_states: int, n_actions: int, architecture: Architecture) -> StateEstimator:
        h = self.trained.dt / self.reference_dt
        return StateEstimator(n_states, n_actions, architecture, h, self._full(n_states, n_actions))

    def law(self, actuator: Actuator, plant: Plant) -> ControlLaw:
        kind = LaggedLaw if self.timing == "previous" else ControlLaw
        return kind(plant.dt / self.reference_dt, plant.delay, actuator.rest(), actuator.reach(plant.max_rate, plant.dt))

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
        encoder = Encoder(self.fields, self.learned, self.extractor and Branches.of(self.extractor), self.normalize_images)  # type: ignore[arg-type]
        actuator, design = Actuator(self.actions), self.design
        actor = design.actor(encoder.size, actuator, Architecture(self.actor_widths, activation))
        estimator = design.estimator(encoder.size, actuator.size, Architecture(self.estimator_widths, activation))
        return Step(
            self.stats, encoder, actor, estimator if self.plant.delay else None, design.law(actuator, self.plant), actuator
        )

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
