"""Feature extractors that can be written down without pickle."""

from typing import Any

import torch
from torch import Tensor, nn

#: The layers of Stable-Baselines3's own extractors, and the attributes that are their arguments.
ARGUMENTS = {
    "Conv2d": ("in_channels", "out_channels", "kernel_size", "stride"),
    "Linear": ("in_features", "out_features"),
    "ReLU": (),
    "Flatten": (),
}

#: For each field of the observation, each layer's name and arguments.
type Layers = list[list[tuple[str, list[Any]]]]


class Branches(nn.ModuleList):
    """One `nn.Sequential` for each field, with their outputs joined."""

    def forward(self, observation: Tensor | dict[str, Tensor]) -> Tensor:
        parts = observation.values() if isinstance(observation, dict) else [observation]
        return torch.cat([branch(part) for branch, part in zip(self, parts, strict=True)], 1)

    def layers(self) -> Layers:
        named = [[(type(layer).__name__, layer) for layer in branch.children()] for branch in self]
        return [[(name, [getattr(layer, each) for each in ARGUMENTS[name]]) for name, layer in branch] for branch in named]

    @classmethod
    def of(cls, layers: Layers) -> Branches:
        kinds = {name: getattr(nn, name) for name in ARGUMENTS}
        return cls(nn.Sequential(*(kinds[name](*arguments) for name, arguments in branch)) for branch in layers)
