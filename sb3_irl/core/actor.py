"""The action policy generator (APG): the SDE that the action follows, and the objectives that train it."""

import math
from typing import NamedTuple, NoReturn, override

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sb3_irl.core.mlp import Architecture, make_mlp
from sb3_irl.core.sde import HALF_LOG_TAU, Diffusion

#: Actions are pulled this far inside the bounds before atanh, so that they can always come back.
EDGE = 0.995
LOG_SIGMA = (-4.0, 1.0)
#: The least κ. At zero the action would hold still, m would get no gradient, and a wrong m would stay wrong.
LEAST_PULL = 0.3
NOT_A_FUNCTION = (
    "IRL's action depends on the previous one, so it is no function of the observation alone. "
    "Export it with model.controller().export_onnx(path) or model.controller().save(path)."
)


class Increment(NamedTuple):
    """The law of the next action: middle + radius·squash(centre + σ√time·ε).

    `squash` is tanh, or a hard clip for Euler increments. Without an `interval` the middle is 0 and the radius 1.
    """

    centre: Tensor
    diffusion: Diffusion
    time: float
    clipped: bool = False
    interval: tuple[Tensor, Tensor] | None = None

    def latent(self, noise: Tensor) -> Tensor:
        return torch.add(self.centre, self.diffusion.apply(noise), alpha=self.time**0.5)

    def squash(self, latent: Tensor) -> Tensor:
        action = latent.clamp(-1, 1) if self.clipped else latent.tanh()
        return action if self.interval is None else torch.addcmul(self.interval[0], self.interval[1], action)

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A reparameterised action (B, m) and its log density (B,), as it would be over one reference step."""
        latent = self.latent(noise)
        spread = torch.add(self.diffusion.log_scale, noise.square(), alpha=0.5)
        if not self.clipped:  # ln(1 − tanh²), in a form whose gradient survives saturation
            spread = torch.add(spread + math.log(4), latent + softplus(-2 * latent), alpha=-2)
        return self.squash(latent), -HALF_LOG_TAU * noise.shape[1] - spread.sum(1)


def _kappa(pull: Tensor) -> Tensor:
    return softplus(pull) + LEAST_PULL


class ActionGenerator(nn.Module):
    """du = κ(m − u) dt + σ dB on u = atanh(a), integrated exponentially: stable at any step, and in bounds."""

    #: Network outputs for the drift, for each action dimension.
    n_drifts = 2

    def __init__(self, n_states: int, n_actions: int, architecture: Architecture, full: bool = False) -> None:
        super().__init__()
        self.n_actions = n_actions
        self.sections = [n_actions] * self.n_drifts + [Diffusion.n_outputs(n_actions, full)]
        self.net = make_mlp(n_states + n_actions, sum(self.sections), architecture)

    @override
    def forward(self, *args: object, **kwargs: object) -> NoReturn:
        """Stable-Baselines3's export recipes call this with an observation alone."""
        raise TypeError(NOT_A_FUNCTION)

    def increment(self, state: Tensor, action: Tensor, h: float, fit: bool = False) -> Increment:
        """The law of the action that follows `action` after a time h; with `fit`, as a loss needs it."""
        drifts, diffusion = self._read(state, action, fit)
        return self._increment(drifts, diffusion, action, h)

    def step(self, state: Tensor, action: Tensor, h: float) -> Tensor:
        """The next action without noise, which skips the work on σ."""
        *drifts, unread = self.net.forward(torch.cat([state, action], 1)).split_with_sizes(self.sections, 1)
        increment = self._increment(drifts, Diffusion(unread), action, h)
        return increment.squash(increment.centre)

    def coefficients(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """μ (B, m) and σ (B, m, m) of da = μ dt + σ dB (eq. 2), here by Itô's lemma."""
        (goal, pull), diffusion = self._read(state, action)
        action, sigma = action.clamp(-EDGE, EDGE), diffusion.matrix()
        slope = 1 - action.square()
        drift = _kappa(pull) * (goal - action.atanh()) - action * sigma.square().sum(2)
        return slope * drift, slope[..., None] * sigma

    def _read(self, state: Tensor, action: Tensor, fit: bool = False) -> tuple[list[Tensor], Diffusion]:
        net = self.net.fit if fit else self.net.forward
        *drifts, outputs = net(torch.cat([state, action], 1)).split_with_sizes(self.sections, 1)
        return drifts, Diffusion.from_outputs(outputs, self.n_actions, *LOG_SIGMA)

    def _increment(self, drifts: list[Tensor], diffusion: Diffusion, action: Tensor, h: float) -> Increment:
        goal, pull = drifts
        return Increment(revert(action, goal, torch.exp(_kappa(pull) * -h)), diffusion, h)


class LimitedGenerator(ActionGenerator):
    """Chooses the next action inside the interval that a rate limit can reach.

    :param reach: the farthest move in one training step, (m,)
    :param h: the training step
    """

    n_drifts = 1
    reach: Tensor

    def __init__(self, n_states: int, n_actions: int, architecture: Architecture, full: bool, reach: Tensor, h: float) -> None:
        super().__init__(n_states, n_actions, architecture, full)
        self.register_buffer("reach", reach, persistent=False)
        self.h = h

    @override
    def coefficients(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """A bounded rate has no diffusion limit, so these match one training step to first order in ε."""
        increment = self.increment(state, action, self.h)
        assert increment.interval is not None
        slope = increment.interval[1] * (1 - increment.centre.tanh().square()) / self.h**0.5
        return (increment.squash(increment.centre) - action) / self.h, slope[..., None] * increment.diffusion.matrix()

    @override
    def _increment(self, drifts: list[Tensor], diffusion: Diffusion, action: Tensor, h: float) -> Increment:
        reach = self.reach * (h / self.h) if h > self.h else self.reach
        middle, radius = reachable(action, reach)
        if h < self.h:  # a shorter step covers its share of the trained one
            middle, radius = action.lerp(middle, h / self.h), radius * (h / self.h)
        return Increment(drifts[0], diffusion, 1.0, interval=(middle, radius))


def reachable(action: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    """The middle and the radius of the actions that are within the bounds, and within `reach` of `action`."""
    low, high = (action - reach).clamp(min=-1), (action + reach).clamp(max=1)
    middle = low.lerp(high, 0.5)
    return middle, high - middle


def revert(action: Tensor, goal: Tensor, decay: Tensor | float) -> Tensor:
    """m + (u − m)·decay with u = atanh(action): where mean reversion takes u."""
    return goal.lerp(action.clamp(-EDGE, EDGE).atanh(), decay)


def wander(action: Tensor, noise: Tensor, decay: float) -> Tensor:
    """The warm-up: one exact step of an OU process in u with unit variance."""
    return torch.add(revert(action, torch.zeros_like(action), decay), noise, alpha=math.sqrt(1 - decay**2)).tanh()


def rate_cost(increment: Increment, action: Tensor, h: float) -> Tensor:
    """mean(Δa²)/h for the step without noise, which tends to mean(μ²)·h: a cost in physical time. (B,)."""
    return (increment.squash(increment.centre) - action).square().mean(1) / h


def improvement_loss(value: Tensor, cost: Tensor) -> Tensor:
    """c − Q(s', a') for a reparameterised a': eq. 67 over one finite step. (B,)."""
    return cost - value


def imitation_loss(action: Tensor, shown: Tensor) -> Tensor:
    """|a' − a|² to the action that was taken in the same state. (B,)."""
    return (action - shown).square().sum(1)


def temperature_loss(log_temperature: Tensor, log_density: Tensor, target_entropy: float) -> Tensor:
    """−ln α·(ln π + target): raises α while the entropy is under its target. (B,)."""
    return log_temperature * (-target_entropy - log_density)
