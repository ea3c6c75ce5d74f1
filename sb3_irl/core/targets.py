"""What the VE and the ESE are regressed on. Nothing here carries a gradient."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sb3_irl.core import value_estimator as ve
from sb3_irl.core.action_generator import wander
from sb3_irl.core.networks import Batch, Networks
from sb3_irl.core.settings import MOST_DECISIONS, Settings

#: The spread of a new collocation point's action around the policy's.
JITTER = 0.7
#: This share of new points takes about half its coordinates from another, to reach states between the visited ones.
CROSSOVER = 0.3
#: While experience is scarce, new points are also scattered by up to this many deviations, to reach holes in the data.
SCATTER = 1.2
#: A collocation point's weight falls by e when the ESE's variance reaches this share of a typical change's square.
TRUST = 0.1
#: Over one reference step: the chance that a trusted collocation point walks on, and its action's correlation.
SURVIVAL, WALK_CORRELATION = 0.8, 0.9


class Targets(NamedTuple):
    """Targets for the rows of a batch, then collocation points with theirs. A term that is off leaves its fields empty."""

    change: Tensor
    td: Tensor
    kolmogorov: Tensor
    point_state: Tensor
    point_action: Tensor
    point_target: Tensor
    point_weight: Tensor


class TargetMaker:
    """Computes the targets of several updates at once. Scaled rewards have a root mean square of h a step."""

    def __init__(self, networks: Networks) -> None:
        self.networks = networks
        #: Where the last collocation points ended, their actions, and each one's chance of walking on.
        self._walkers: tuple[Tensor, Tensor, Tensor] | None = None

    @torch.no_grad()
    def __call__(self, settings: Settings, batch: Batch, n_updates: int) -> Targets:
        networks, gain = self.networks, self.networks.estimator.changes.gain
        change = batch.change() * gain
        increment = networks.actor(batch.cue, batch.last_action, settings.span)
        action, cost, _ = networks.draw(settings, increment, batch.last_action)
        # The clip only bites on a rare reward that the running scale has not met yet.
        reward = (batch.path_reward * gain[-1]).clamp(-1e3, 1e3) * settings.h
        td = ve.td_target(reward, batch.path_discount, self._value(settings, batch.last_state, action) - cost)
        kolmogorov = self._kolmogorov(settings, batch, change[:, -1]) if settings.terms["kolmogorov"] else td[:0]
        if not settings.terms["collocation"]:
            return Targets(change, td, kolmogorov, batch.last_state[:0], action[:0], td[:0], td[:0])
        # Points are spread along the paths' length and not their time, or most would sit at an equilibrium.
        length = (change.norm(dim=1) + 0.1) * (batch.path_discount.sign() + 1e-6)
        size = n_updates * math.ceil(settings.collocation_ratio * len(td) / n_updates)
        rows = torch.multinomial(length, size, replacement=True)
        action = torch.add(action[rows], torch.randn_like(action[rows]), alpha=JITTER).clamp(-1, 1)
        state = batch.last_state[rows]
        crossed = (torch.rand_like(state) < 0.5) & (torch.rand_like(state[:, :1]) < CROSSOVER)
        state = torch.where(crossed, state.roll(1, 0), state)
        state = state.addcmul(torch.randn_like(state), torch.rand_like(state[:, :1]), value=SCATTER * settings.scarcity)
        return Targets(change, td, kolmogorov, *self._collocate(settings, state, action))

    def _value(self, settings: Settings, state: Tensor, action: Tensor) -> Tensor:
        return ve.combine(self.networks.critic_target(state, action), settings.pessimism)

    def _collocate(self, settings: Settings, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Points, their TD targets along a few steps of both SDEs, and how far the ESE trusts those steps.

        Where the ESE is trusted, the last call's points walk on under a wandering action, in place of the
        replayed ones given here. That fills the gaps between the few paths that the plant has really taken.
        """
        networks, n_decisions = self.networks, min(settings.n_decisions, MOST_DECISIONS)
        span = n_decisions * settings.span
        if self._walkers:
            rows = torch.arange(len(state), device=state.device) % len(self._walkers[0])
            reached, held, chance = (part[rows] for part in self._walkers)
            walks = (torch.rand_like(chance) < chance)[:, None]
            state = torch.where(walks, reached, state)
            action = torch.where(walks, wander(held, torch.randn_like(held), WALK_CORRELATION**span), action)
        point = state, action
        total, discount, doubt = state.new_zeros(len(state)), state.new_ones(len(state)), state.new_zeros(len(state))
        for _ in range(n_decisions):
            cue = state
            for _ in range(settings.stride):
                estimate = networks.estimator(state, action)
                state, reward = networks.estimator.advance(state, estimate, torch.randn_like(estimate.drift))
                total = ve.td_target(total, discount, reward * settings.h)
                discount = discount * torch.sigmoid(-estimate.termination_logit) * settings.gamma
                doubt = doubt.maximum((2 * estimate.diffusion.log_scale).exp().mean(1))
            increment = networks.actor(cue if settings.lagged else state, action, settings.span)
            action, cost, _ = networks.draw(settings, increment, action)
        trust = torch.exp(doubt / -TRUST)
        self._walkers = state, point[1], trust * discount * SURVIVAL**span
        return *point, ve.td_target(total, discount, self._value(settings, state, action) - cost), trust

    def _kolmogorov(self, settings: Settings, batch: Batch, reward_rate: Tensor) -> Tensor:
        """Q + h·δ at the replayed points. Regressing on it descends δ without the false roots of δ²."""
        networks, state, action, h = self.networks, batch.state, batch.action, settings.h
        n, m = state.shape[1], action.shape[1]

        def value(point: Tensor) -> Tensor:
            return networks.critic_target(point[:, :n], point[:, n:]).mean(0)

        f, g = networks.estimator.coefficients(state, action)
        mu, sigma = networks.actor.coefficients(state, action)
        mu = ((action + mu * h).clamp(-1, 1) - action) / h  # the bounds stop the action
        drift, diffusion = torch.cat([f, mu], 1), torch.cat([pad(g, (0, m)), pad(sigma, (n, 0))], 1)
        _, cost, _ = networks.draw(settings, networks.actor(state, action, settings.span), action)
        # Past ρh = 1 an explicit step would overshoot.
        point, rho = torch.cat([state, action], 1), -math.log(max(settings.gamma, 1 / math.e)) / h
        return value(point) + h * ve.kolmogorov_residual(
            value, point, drift, diffusion, reward_rate - cost / settings.span, rho
        )
