"""The APG as a PI controller in velocity form, whose gains are learned."""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn

from sb3_irl.core.actor import LOG_SIGMA, ActionGenerator, Increment, reachable
from sb3_irl.core.dynamics import STATE_LIMIT, StateEstimator
from sb3_irl.core.mlp import Architecture, make_mlp
from sb3_irl.core.sde import Diffusion

#: The network also reads each error magnified this many times, up to a limit.
MAGNIFICATION = 5.0
#: The network may scale each row and each column of the integral gain by e to this power, up or down.
SCHEDULING = 1.0
#: Gains are their parameters times this, so that they can grow as fast as a network's output does.
PACE = 3.0
#: A forecast's lead over the measured error is taken for a bias once it has lasted about this many reference steps.
BIAS_MEMORY = 20.0


class Errors(NamedTuple):
    """Which columns of a state are tracking errors."""

    start: int
    stop: int

    def of(self, state: Tensor) -> Tensor:
        return state[..., self.start : self.stop]


def extend(estimator: StateEstimator, state: Tensor, last: Tensor, action: Tensor) -> Tensor:
    """What the APG and the VE read: the state, its change since `last`, and the action that brought that change.

    The last two reveal a load that is not measured.
    """
    change = ((state - last) * estimator.changes.gain[:-1]).clamp(-STATE_LIMIT, STATE_LIMIT)
    return torch.cat([state, change, action], -1)


class TrackingGenerator(ActionGenerator):
    """da = P·ds + I·e·dt + σ·dB, clipped to the bounds and the rate limit.

    A plant at rest has ds = 0, and the network can scale I but not make it singular, so the action rests only where the
    error e is zero. The action is the only integrator, so nothing winds up behind a limit.

    :param reach: the farthest move in one training step, (m,); None for no limit
    :param h: the training step
    """

    reach: Tensor

    def __init__(
        self, n_states: int, errors: Errors, n_actions: int, architecture: Architecture, reach: Tensor | None, h: float
    ) -> None:
        nn.Module.__init__(self)
        self.n_states, self.errors, self.n_actions, self.h = n_states, errors, n_actions, h
        n_errors = errors.stop - errors.start
        self.sections = [n_actions, n_actions, n_errors, n_actions]
        self.net = make_mlp(n_states + n_errors + n_actions, sum(self.sections), architecture)
        self.proportional = nn.Parameter(torch.zeros(n_states, n_actions))
        self.integral = nn.Parameter(torch.zeros(n_errors, n_actions))
        self.register_buffer("reach", torch.full((n_actions,), 2.0) if reach is None else reach, persistent=False)

    @override
    def step(self, state: Tensor, action: Tensor, h: float) -> Tensor:
        increment = self.increment(state, action, h)
        return increment.squash(increment.centre)

    @override
    def _read(self, state: Tensor, action: Tensor, fit: bool = False) -> tuple[list[Tensor], Diffusion]:
        state, change, _ = state.split_with_sizes([self.n_states, self.n_states, self.n_actions], 1)
        error = self.errors.of(state)
        outputs = (self.net.fit if fit else self.net.forward)(torch.cat([state, (error * MAGNIFICATION).tanh(), action], 1))
        gains, rows, columns, spread = outputs.split_with_sizes(self.sections, 1)
        proportional = change @ self.proportional * (SCHEDULING * gains.tanh()).exp()
        integral = (error * (SCHEDULING * columns.tanh()).exp()) @ self.integral * (SCHEDULING * rows.tanh()).exp()
        return [proportional * PACE, integral * PACE], Diffusion.from_outputs(spread, self.n_actions, *LOG_SIGMA)

    @override
    def _increment(self, drifts: list[Tensor], diffusion: Diffusion, action: Tensor, h: float) -> Increment:
        move = torch.add(drifts[0], drifts[1], alpha=h / self.h) * self.reach.clamp(max=1)
        middle, radius = reachable(action, torch.where(self.reach < 2, self.reach * (h / self.h), 2.0))
        centre = (action + move - middle) / radius.clamp(min=1e-9)
        return Increment(centre, diffusion, h / self.h, clipped=True, interval=(middle, radius))
