"""The value estimator (VE): Q(s, a), and the targets that it is regressed on."""

import torch
from torch import Tensor, nn

from sb3_irl.core.mlp import MLP, Architecture

#: Values span tens of typical rewards; this gain lets weights of ordinary size reach them early.
GAIN = 20.0


class ValueEstimator(nn.Module):
    """An ensemble of Q networks."""

    def __init__(self, n_states: int, n_actions: int, architecture: Architecture, members: int = 2) -> None:
        super().__init__()
        self.net = MLP(n_states + n_actions, 1, architecture, members)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        """(members, B)."""
        return self.net.forward(torch.cat([state, action], 1)).squeeze(2) * GAIN


def combine(values: Tensor, pessimism: float) -> Tensor:
    """From the ensemble's mean at pessimism 0 to its minimum at 1. (members, B) to (B,)."""
    return values.mean(0).lerp(values.amin(0), pessimism)


def td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """R + γ·Q(y') (eq. 41). On a step of the ESE it is eq. 38 with AQ as a difference quotient. (B,)."""
    return torch.addcmul(reward, discount, next_value)


def regression_loss(values: Tensor, target: Tensor) -> Tensor:
    """(Q − target)², averaged over the ensemble. (members, B) and (B,) to (B,)."""
    return (values - target).square().mean(0)
