"""Points off the replayed paths, at which the VE is made to obey the generator of both SDEs."""

from typing import NamedTuple

import torch
from torch import Tensor

from sb3_irl.config.options import Options
from sb3_irl.core.actor import rate_cost, wander
from sb3_irl.core.control import ControlLaw
from sb3_irl.core.critic import td_target
from sb3_irl.core.fence import PENALTY
from sb3_irl.core.networks import Ledger, Networks

#: The spread of a new point's action around the policy's.
JITTER = 0.7
#: This share of new points takes about half its coordinates from another, to reach states between the visited ones.
CROSSOVER = 0.3
#: While experience is scarce, new points are also scattered by up to this many deviations, to reach holes in the data.
SCATTER = 1.2
#: A point's weight falls by e when the ESE's variance reaches this share of a typical change's square.
TRUST = 0.1
#: Over one reference step: the chance that a trusted point walks on, and its action's correlation.
SURVIVAL, WALK_CORRELATION = 0.8, 0.9
#: A wary learner is fined for each deviation by which an imagined state lies further out than this.
FAMILIAR = 8.0


class Rollout(NamedTuple):
    """One decision of both SDEs from each point: the arguments of `bootstrap`, then how far the ESE trusts it."""

    reward: Tensor
    discount: Tensor
    state: Tensor
    action: Tensor
    cost: Tensor
    trust: Tensor


class Walkers(NamedTuple):
    """Where the last points ended, their actions, and each one's chance of walking on."""

    state: Tensor
    action: Tensor
    chance: Tensor


def jitter(state: Tensor, action: Tensor, length: Tensor, size: int, wary: bool) -> tuple[Tensor, Tensor]:
    """`size` replayed states with other actions, spread along the paths' `length`. By time, most would be at rest."""
    rows, spread = torch.multinomial(length, size, replacement=True), JITTER
    if wary:  # a careful controller's actions can be a small part of their range, and the ESE knows no others
        spread = min(1.5 * action.std(0, correction=0).mean().item(), JITTER)
    return state[rows], torch.add(action[rows], torch.randn_like(action[rows]), alpha=spread).clamp(-1, 1)


def scatter(state: Tensor, scarcity: float) -> Tensor:
    """States between these, and around them."""
    crossed = (torch.rand_like(state) < 0.5) & (torch.rand_like(state[:, :1]) < CROSSOVER)
    state = torch.where(crossed, state.roll(1, 0), state)
    return state.addcmul(torch.randn_like(state), torch.rand_like(state[:, :1]), value=SCATTER * scarcity)


def walk_on(walkers: Walkers, options: Options, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """Where the ESE is trusted, the last points walk on under a wandering action, in place of the new ones given here.

    That fills the gaps between the few paths that the plant has really taken.
    """
    rows = torch.arange(len(state), device=state.device) % len(walkers.state)
    reached, held, chance = (part[rows] for part in walkers)
    walks = (torch.rand_like(chance) < chance)[:, None]
    wandered = wander(held, torch.randn_like(held), WALK_CORRELATION**options.span)
    return torch.where(walks, reached, state), torch.where(walks, wandered, action)


def walkers_after(rollout: Rollout, options: Options, action: Tensor) -> Walkers:
    return Walkers(rollout.state, action, rollout.trust * rollout.discount * SURVIVAL**options.span)


def roll_out(networks: Networks, options: Options, ledger: Ledger, state: Tensor, action: Tensor, law: ControlLaw) -> Rollout:
    estimator, cue = networks.estimator, state
    total, discount, doubt = state.new_zeros(len(state)), state.new_ones(len(state)), state.new_zeros(len(state))
    for _ in range(options.stride):
        estimate = estimator(state, action)
        state, reward = estimator.advance(state, estimate, torch.randn_like(estimate.drift))
        reward = reward - law.fence.penalty(state) if law.fence else reward
        if ledger.wary:
            reward = reward - PENALTY * (state[:, : estimator.n_readings].abs().amax(1) - FAMILIAR).relu()
        total = td_target(total, discount, reward * estimator.changes.scale[-1] + ledger.shift)
        discount = discount * (1 - estimator.ends * estimate.termination_logit.sigmoid()) * options.gamma
        doubt = doubt.maximum((2 * estimate.diffusion.log_scale).exp().mean(1))
    increment = networks.actor.increment(cue if law.lag else state, action, options.span)
    toll = rate_cost(increment, action, options.span) * ledger.toll_after(reward) if ledger.toll else 0.0
    action, cost, _ = networks.draw(options, increment, action)
    cost = cost + toll
    return Rollout(ledger.book(total, discount), discount, state, action, cost, torch.exp(doubt / -TRUST))
