"""The feed-forward network under all three estimators."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Architecture(NamedTuple):
    hidden: Sequence[int]
    activation: Callable[[], nn.Module] = nn.SiLU
    layer_norm: bool = False


class MLP(nn.Module):
    """One network, or `members` networks that share each matrix product.

    Maps (B, inputs) to (B, outputs), or to (members, B, outputs). The last layer starts near zero.
    """

    def __init__(self, inputs: int, outputs: int, architecture: Architecture, members: int | None = None) -> None:
        super().__init__()
        self.stack = () if members is None else (members,)
        self.hidden, self.layer_norm = tuple(architecture.hidden), architecture.layer_norm
        self.activation = architecture.activation()
        # Sigmoid's slope is at most a quarter, which a gain of four undoes.
        gain = 4.0 if isinstance(self.activation, nn.Sigmoid) else 1.0
        for index, (fan_in, fan_out) in enumerate(pairwise([inputs, *architecture.hidden, outputs])):
            bound = (0.1 if index == len(architecture.hidden) else gain) / fan_in**0.5
            weight = nn.Parameter(torch.empty(*self.stack, fan_in, fan_out).uniform_(-bound, bound))
            bias = nn.Parameter(torch.empty(*self.stack, 1, fan_out).uniform_(-bound, bound))
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)

    def forward(self, x: Tensor) -> Tensor:
        activation = self.activation.forward
        # Looking parameters up by name would cost as much as a small layer.
        parameters: Iterator[Any] = iter(self._parameters.values())
        for index, weight in enumerate(parameters):
            bias = next(parameters)
            if index and self.layer_norm:  # torch's kernel is faster with a gain than without one
                x = torch.layer_norm(x, x.shape[-1:], x.new_ones(x.shape[-1]), x.new_zeros(x.shape[-1]))
            if index:
                x = activation(x)
            if not self.stack:
                x = torch.addmm(bias, x, weight)
            elif weight.shape[2] == 1:  # and a product with one column is slower than this
                x = (x * weight.mT).sum(2, keepdim=True) + bias
            else:
                x = torch.baddbmm(bias, x.expand(*self.stack, -1, -1), weight)
        return x
