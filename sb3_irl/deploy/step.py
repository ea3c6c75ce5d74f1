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


def place_fence(owner: Any, *args: object) -> None:
    """A hook of `load_state_dict` for the owner of a law and an encoder: the fence follows the encoder's units."""
    if owner.law.fence:
        owner.law.fence.place(*owner.encoder.standardisation())


class Step(nn.Module):
    """(raw reading, memory) to (latent action, next memory). The ESE is kept only if the law needs it."""

    def __init__(
        self,
        stats: Stats,
        encoder: Encoder,
        actor: ActionGenerator,
        estimator: StateEstimator,
        law: ControlLaw,
        actuator: Actuator,
    ) -> None:
        super().__init__()
        self.encoder, self.actor, self.law, self.actuator = encoder, actor, law, actuator
        self.estimator = estimator if law.needs_estimator else None
        self.stats = stats
        place_fence(self)
        self.register_load_state_dict_post_hook(place_fence)
        #: For each normalised field: its mean as the sum of two float32 numbers, its deviation and its clip.
        self.scalings: dict[int, tuple[Tensor, Tensor, Tensor, float]] = {}
        for index, field in enumerate(encoder.sensor.fields):
            if (key := field.key or "") in stats:
                mean, std = (torch.tensor(part, dtype=torch.float64) for part in stats[key][:2])
                if mean.shape != field.shape:  # an image that was normalised before its channels were moved
                    mean, std = mean.movedim(-1, 0), std.movedim(-1, 0)
                self.scalings[index] = mean.float(), (mean - mean.float()).float(), std.float(), stats[key][2]

    def forward(
        self, reading: Reading, memory: Tensor, age: Tensor | None = None, applied: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        reading = list(reading)
        for index, (mean, rest, std, clip) in self.scalings.items():
            reading[index] = ((reading[index] - mean - rest) / std).clamp(-clip, clip)
        return self.law.forward(self.actor, self.estimator, self.encoder.forward(reading), memory, age, applied)
