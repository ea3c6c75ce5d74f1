"""The feed-forward networks under all three estimators, and their slow copies."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, override

import torch
from torch import Tensor, nn

#: Of batch normalisation: how fast the running statistics follow, and what is added to a variance.
MOMENTUM, EPSILON = 0.1, 1e-4


class Architecture(NamedTuple):
    hidden: Sequence[int]
    activation: Callable[[], nn.Module] = nn.SiLU
    layer_norm: bool = False
    batch_norm: bool = False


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

    def fit(self, x: Tensor) -> Tensor:
        """The outputs that a loss is computed from."""
        return self.forward(x)

    def plain_weights(self) -> list[Tensor]:
        """The weights with which an `MLP` computes what this network does."""
        return list(self.parameters())


class NormalizedMLP(MLP):
    """Learns under batch normalisation, with each hidden unit's weights kept at length 1.

    That keeps the loss well conditioned, and the learning rate's effect steady however long training lasts.
    Only `fit` looks at the batch. `forward` uses running statistics, which fold into the weights of a plain `MLP`.
    """

    #: While batches are no fair sample of what has been learned, `fit` too keeps to the running statistics.
    frozen = False

    def __init__(self, inputs: int, outputs: int, architecture: Architecture) -> None:
        super().__init__(inputs, outputs, architecture)
        for index, width in enumerate(self.hidden):
            self.register_parameter(f"gain{index}", nn.Parameter(torch.ones(width)))
            self.register_buffer(f"mean{index}", torch.zeros(width))
            self.register_buffer(f"variance{index}", torch.ones(width))
        self.project()

    def _layers(self) -> tuple[Iterator[tuple[Tensor, ...]], list[Tensor]]:
        """Each hidden layer's weight, bias, gain, mean and variance; and the last layer's weight and bias."""
        own: list[Any] = list(self._parameters.values())
        statistics: list[Any] = list(self._buffers.values())
        end = 2 * len(self.hidden)
        return zip(own[:end:2], own[1:end:2], own[end + 2 :], statistics[::2], statistics[1::2], strict=True), own[
            end : end + 2
        ]

    @override
    def forward(self, x: Tensor, learning: bool = False) -> Tensor:
        hidden, (last_weight, last_bias) = self._layers()
        for weight, bias, gain, mean, variance in hidden:
            x = torch.batch_norm(x @ weight, gain, bias[0], mean, variance, learning, MOMENTUM, EPSILON, False)
            x = self.activation.forward(x)
        return torch.addmm(last_bias, x, last_weight)

    @override
    def fit(self, x: Tensor) -> Tensor:
        return self.forward(x, learning=len(x) > 1 and not self.frozen)

    @override
    def plain_weights(self) -> list[Tensor]:
        hidden, last = self._layers()
        weights = []
        for weight, bias, gain, mean, variance in hidden:
            factor = gain * (variance + EPSILON).rsqrt()
            weights += [weight * factor, bias - mean * factor]
        return weights + last

    @torch.no_grad()
    def project(self) -> None:
        for weight, *_ in self._layers()[0]:
            weight.mul_(weight.square().sum(0).rsqrt())


def make_mlp(inputs: int, outputs: int, architecture: Architecture) -> MLP:
    return (NormalizedMLP if architecture.batch_norm else MLP)(inputs, outputs, architecture)


@torch.no_grad()
def slow_copy[Network: nn.Module](network: Network) -> Network:
    """A copy that no loss moves, with plain layers."""
    plain: dict[int, Any] = {}
    for net in network.modules():
        if isinstance(net, NormalizedMLP):
            weights = net.plain_weights()
            plain[id(net)] = MLP(
                len(weights[0]), weights[-1].shape[1], Architecture(net.hidden, partial(deepcopy, net.activation))
            )
            torch._foreach_copy_(plain[id(net)].plain_weights(), weights)
    return deepcopy(network, plain).requires_grad_(False).eval()


@torch.no_grad()
def follow(copy: nn.Module, network: nn.Module, rate: float) -> None:
    """Move a slow copy toward its network."""
    torch._foreach_lerp_(list(copy.parameters()), _plain_weights(network), rate)


def _plain_weights(module: nn.Module) -> list[Tensor]:
    if isinstance(module, MLP):
        return module.plain_weights()
    return [*module.parameters(recurse=False), *(each for child in module.children() for each in _plain_weights(child))]
