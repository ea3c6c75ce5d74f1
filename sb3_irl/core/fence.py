"""A box on the state, and the filter that keeps the plant inside it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sb3_irl.core.dynamics import StateEstimator

#: An action is safe if, held for so many training steps, it keeps so many of the ESE's deviations inside the box.
LOOKAHEAD, DEVIATIONS = 4, 2.0
#: No more than this share of an error is counted on to last, since a load may change at any step.
PERSISTENCE = 0.9
#: The change of each action with which the forecast's slope is measured.
PROBE = 0.1
#: Steps toward the nearest safe action, and the square of a slope too slight to steer by.
PROJECTIONS, SLIGHT = 3, 1e-3
#: What the VE is charged for a step outside, in typical rewards. Each deviation further out costs as much again.
PENALTY = 5.0
#: In deviations, where a face stands while its coordinate has no scale.
FAR = 100.0


class Fence(nn.Module):
    """The faces sign·feature ≤ limit of a box, one for each finite bound."""

    columns: Tensor
    signs: Tensor
    #: The limits in the units of the state.
    levels: Tensor

    def __init__(self, low: Sequence[float], high: Sequence[float]) -> None:
        super().__init__()
        sides = (-1.0, low), (1.0, high)
        faces = [(column, sign, sign * bound) for sign, side in sides for column, bound in enumerate(side)]
        columns, signs, self.limits = zip(*(face for face in faces if math.isfinite(face[2])), strict=True)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("signs", torch.tensor(signs), persistent=False)
        self.register_buffer("levels", torch.full((len(columns),), FAR), persistent=False)

    def place(self, shift: Tensor, gain: Tensor) -> None:
        """Follow the standardisation state = (feature − shift)·gain, given in float64 on the CPU."""
        columns, limits = self.columns.cpu(), shift.new_tensor(self.limits)
        levels = (limits - self.signs.cpu() * shift[columns]) * gain[columns]
        self.levels.copy_(torch.where(gain[columns] > 0, levels.clamp(-FAR, FAR), FAR))

    def is_outside(self, features: Tensor) -> Tensor:
        """For features in the task's units on the CPU. (B,)."""
        return (features[:, self.columns.cpu()] * self.signs.cpu() > features.new_tensor(self.limits)).any(1)

    def excess(self, state: Tensor) -> Tensor:
        """How far `state` lies beyond each face. (B, faces)."""
        return state.index_select(1, self.columns) * self.signs - self.levels

    def penalty(self, state: Tensor) -> Tensor:
        """(B,)."""
        excess = self.excess(state).amax(1)
        return PENALTY * (excess > 0) * (1 + excess)

    def filter(
        self, estimator: StateEstimator, state: Tensor, miss: Tensor | None, wish: Tensor, limit: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """`wish`, or the nearest action that is forecast to be safe among those that `limit` lets through.

        :param miss: the ESE's last error, if known. The share that persists, such as a load, then needs no margin.
        """
        n_actions, changes = wish.shape[1], estimator.changes
        probes = PROBE * torch.eye(n_actions + 1, device=wish.device)[:, 1:]
        actions = (wish[:, None] + probes).flatten(0, 1)
        spread, load = estimator(state, wish).diffusion.log_scale.exp(), torch.zeros_like(state)
        if miss is not None:
            persistence = estimator.persistence.clamp(max=PERSISTENCE)
            spread, load = spread * (1 - persistence.square()).sqrt(), miss * persistence[:-1]
        spread = spread.index_select(1, self.columns)[:, None]
        paths, load = (part[:, None].expand(-1, n_actions + 1, -1).flatten(0, 1) for part in (state, load))
        # A typical change too small for a state to resolve would overflow the risks.
        gain, risks = changes.gain.index_select(0, self.columns).clamp(max=1 / torch.finfo().eps), []
        for step in range(1, LOOKAHEAD + 1):  # each risk is in typical changes a step
            paths = estimator.roll(paths, [actions], estimator.h) + load
            excess = (self.excess(paths) * gain).unflatten(0, (-1, n_actions + 1))
            risks.append(torch.add(excess, spread, alpha=DEVIATIONS * step**0.5) / step)
        risk, probed = torch.cat(risks, 2).split_with_sizes([1, n_actions], 1)
        slope, action = (probed - risk) / PROBE, wish
        for _ in range(PROJECTIONS):
            left = (risk + ((action - wish)[..., None] * slope).sum(1, keepdim=True)).relu()
            direction, size = (slope * left).sum(2), left.square().sum(2)
            # A clamp, because the exporter takes the addition of so small a number for that of zero.
            steepness = (direction.square().sum(1, keepdim=True) + SLIGHT * size).clamp(min=1e-12)
            action = limit(action - direction * (size / steepness))
        return action
