"""A controller's step, with tensors alone."""

from typing import Any

import torch
from torch import Tensor, nn

from sb3_irl.core.actor import ActionGenerator
from sb3_irl.core.control import ControlLaw
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.units.actuator import Actuator
from sb3_irl.units.encoder import Encoder
from sb3_irl.units.sensor import Reading

#: `VecNormalize`'s mean, deviation and clip for each key that it normalised ("" for a plain observation).
type Stats = dict[str, tuple[Any, Any, float]]


class Step(nn.Module):
    """(raw reading, memory) to (latent action, next memory). The ESE is there only under a delay."""

    def __init__(
        self,
        stats: Stats,
        encoder: Encoder,
        actor: ActionGenerator,
        estimator: StateEstimator | None,
        law: ControlLaw,
        actuator: Actuator,
    ) -> None:
        super().__init__()
        self.encoder, self.actor, self.estimator, self.law, self.actuator = encoder, actor, estimator, law, actuator
        self.stats = stats
        #: For each normalised field: its mean as the sum of two float32 numbers, its deviation and its clip.
        self.scalings: dict[int, tuple[Tensor, Tensor, Tensor, float]] = {}
        for index, field in enumerate(encoder.sensor.fields):
            if (key := field.key or "") in stats:
                mean, std = (torch.tensor(part, dtype=torch.float64) for part in stats[key][:2])
                if mean.shape != field.shape:  # an image that was normalised before its channels were moved
                    mean, std = mean.movedim(-1, 0), std.movedim(-1, 0)
                self.scalings[index] = mean.float(), (mean - mean.float()).float(), std.float(), stats[key][2]

    def forward(self, reading: Reading, memory: Tensor) -> tuple[Tensor, Tensor]:
        reading = list(reading)
        for index, (mean, rest, std, clip) in self.scalings.items():
            reading[index] = ((reading[index] - mean - rest) / std).clamp(-clip, clip)
        return self.law.forward(self.actor, self.estimator, self.encoder.forward(reading), memory)
