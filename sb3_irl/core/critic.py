"""The value estimator (VE): Q(s, a), and how it is regressed on a target."""

import math
from typing import Any, override

import torch
from torch import Tensor, nn

from sb3_irl.core.mlp import MLP, Architecture, make_mlp

#: Values span tens of typical rewards; this gain lets weights of ordinary size reach them early.
GAIN = 20.0
#: Bins reach this many typical rewards for each step of the horizon, and are evenly spaced within `FINE` of zero.
REACH, FINE = 10.0, 0.3
#: A target is spread over its neighbours with a deviation of this many bins.
BLUR = 1.5


class ValueEstimator(nn.Module):
    """An ensemble of Q networks that each give one number, and learn by squared error."""

    #: Whether values are counted from that of the mean reward, in units of the rewards' spread.
    centred = False

    def __init__(self, n_states: int, n_actions: int, architecture: Architecture, members: int = 2) -> None:
        super().__init__()
        self.net = MLP(n_states + n_actions, 1, architecture, members)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """(members, B)."""
        return self.net.forward(torch.cat([state, action], 1)).squeeze(2) * GAIN

    def fit(self, state: Tensor, action: Tensor) -> Tensor:
        """What `loss` compares with a target, (members, B, ...)."""
        return self.forward(state, action)

    def label(self, target: Tensor) -> Tensor:
        """A value (B,) in the form that `loss` takes."""
        return target

    def loss(self, outputs: Tensor, label: Tensor) -> Tensor:
        """Averaged over the ensemble. (B,)."""
        return (outputs - label).square().mean(0)

    def set_horizon(self, horizon: float) -> None:
        """Say over how many reference steps a value adds rewards up."""

    def is_staffed(self) -> bool:
        """Whether it is settled how many members work."""
        return True

    def staff(self, falls: bool) -> None:
        """Settle that, given whether the first episodes have terminated."""


class CategoricalEstimator(ValueEstimator):
    """Q networks that each give a distribution over bins, and learn by cross-entropy.

    No target can pull harder than any other, so a rare penalty does not drown small differences. The bins are evenly
    spaced in asinh(Q), which makes them fine near the mean value and lets them reach far from it. The mean is taken in
    asinh(Q) too: in Q, the least chance on a far bin would outweigh the difference between two actions.

    :param members: None is two where the first episodes terminate, and else one. A body that falls needs the caution of
        the lower of two values, and a task that has yet to show a reward is only held back by it.
    """

    centred = True
    horizon: Tensor
    n_working: Tensor
    places: Tensor
    edges: Tensor

    def __init__(self, n_states: int, n_actions: int, architecture: Architecture, members: int | None, n_bins: int) -> None:
        nn.Module.__init__(self)
        self.nets = nn.ModuleList(make_mlp(n_states + n_actions, n_bins, architecture) for _ in range(members or 2))
        places = torch.linspace(-1, 1, n_bins) * math.asinh(REACH / FINE)
        spacing = (places[1] - places[0]).item()
        self.blur = BLUR * spacing
        edges = torch.cat([places[:1] - math.inf, places[1:] - spacing / 2, places[:1] + math.inf])
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("edges", edges, persistent=False)
        self.register_buffer("horizon", torch.ones(()))
        self.register_buffer("n_working", torch.tensor(float(members or 0)))
        self._working: list[Any] = list(self.nets)
        for net in self.nets:  # a flat start would give the outermost bins far too much say
            net.get_parameter(f"bias{len(architecture.hidden)}").data.sub_(2 * places.abs())

    @override
    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        point = torch.cat([state, action], 1)
        return torch.stack([net.forward(point).softmax(1) @ self.places for net in self._working]).sinh() * (
            FINE * self.horizon
        )

    @override
    def fit(self, state: Tensor, action: Tensor) -> Tensor:
        point = torch.cat([state, action], 1)
        outputs = [net.fit(point).log_softmax(1) for net in self._working]
        return outputs[0][None] if len(outputs) == 1 else torch.stack(outputs)

    @override
    def label(self, target: Tensor) -> Tensor:
        """Each bin's chance, (B, bins), which `forward` reads as `target`."""
        place = ((target / self.horizon).clamp(-REACH, REACH) / FINE).asinh()
        return ((self.edges - place[:, None]) / (self.blur * 2**0.5)).erf().diff(dim=1) / 2

    @override
    def loss(self, outputs: Tensor, label: Tensor) -> Tensor:
        return (outputs * label).sum((0, 2)) / -len(outputs)

    @override
    def set_horizon(self, horizon: float) -> None:
        self.horizon.fill_(horizon)
        self._working = list(self.nets)[: int(self.n_working) or None]

    @override
    def is_staffed(self) -> bool:
        return bool(self.n_working)

    @override
    def staff(self, falls: bool) -> None:
        self.n_working.fill_(1 + falls)


def combine(values: Tensor, pessimism: float) -> Tensor:
    """From the ensemble's mean at pessimism 0 to its minimum at 1. (members, B) to (B,)."""
    return values[0] if len(values) == 1 else values.mean(0).lerp(values.amin(0), pessimism)


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """R + γ·Q(y') (eq. 41). On a step of the ESE it is eq. 38 with AQ as a difference quotient. (B,)."""
    return torch.addcmul(reward, discount, next_value)
