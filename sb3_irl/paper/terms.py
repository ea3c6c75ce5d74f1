"""The loss terms that the default leaves off, each a loss for every row."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from sb3_irl.config.options import Options
from sb3_irl.core.actor import ActionGenerator
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.core.networks import Batch, Decision, Networks
from sb3_irl.paper.mathematics import generator_loss, kolmogorov_residual, lipschitz_penalty, range_penalty, score_loss


def kolmogorov_target(networks: Networks, options: Options, batch: Batch, reward_rate: Tensor) -> Tensor:
    """Q + h·δ at the replayed points. Regressing on it descends δ without the false roots of δ²."""
    state, action, h = batch.state, batch.action, options.h
    n, m = state.shape[1], action.shape[1]

    def value(point: Tensor) -> Tensor:
        return networks.value(point[:, :n], point[:, n:])

    f, g = networks.estimator.coefficients(state, action)
    mu, sigma = networks.actor.coefficients(state, action)
    mu = ((action + mu * h).clamp(-1, 1) - action) / h  # the bounds stop the action
    drift, diffusion = torch.cat([f, mu], 1), torch.cat([pad(g, (0, m)), pad(sigma, (n, 0))], 1)
    _, cost, _ = networks.draw(options, networks.actor.increment(state, action, options.span), action)
    # Past ρh = 1 an explicit step would overshoot.
    point, rho = torch.cat([state, action], 1), -math.log(max(options.gamma, 1 / math.e)) / h
    return value(point) + h * kolmogorov_residual(value, point, drift, diffusion, reward_rate - cost / options.span, rho)


def generator(networks: Networks, options: Options, decision: Decision) -> Tensor:
    drift, sigma = networks.actor.coefficients(decision.cue, decision.previous)
    states, cost = decision.cue.repeat(drift.shape[1], 1), decision.cost / options.span
    return generator_loss(lambda action: networks.value(states, action), decision.previous, drift, sigma, cost)


def score(networks: Networks, options: Options, decision: Decision) -> Tensor:
    increment, state = decision.increment, decision.state
    with torch.no_grad():
        latent = increment.latent(torch.randn_like(decision.previous))
        advantage = networks.value(state, increment.squash(latent)) - networks.value(state, decision.previous)
    return score_loss(increment, latent, advantage / options.span)


def range_(decision: Decision) -> Tensor:
    latent = decision.increment.latent(torch.randn_like(decision.previous))
    return range_penalty(latent if decision.increment.clipped else decision.increment.squash(latent))


def lipschitz(network: ActionGenerator | StateEstimator, options: Options, batch: Batch) -> Tensor:
    point, n = torch.cat([batch.state.detach(), batch.action], 1), batch.state.shape[1]

    def coefficients(points: Tensor) -> tuple[Tensor, Tensor]:
        return network.coefficients(points[:, :n], points[:, n:])

    return lipschitz_penalty(coefficients, point, torch.randn_like(point), options.lipschitz_bound)


def of_estimator(networks: Networks, options: Options, batch: Batch) -> dict[str, Tensor]:
    """The ESE's terms that are on."""
    return {"state_lipschitz": lipschitz(networks.estimator, options, batch)} if options.terms["state_lipschitz"] else {}


def of_actor(networks: Networks, options: Options, batch: Batch, decision: Decision) -> dict[str, Tensor]:
    """The APG's terms that are on."""
    terms = {
        "generator": lambda: generator(networks, options, decision),
        "score": lambda: score(networks, options, decision),
        "action_lipschitz": lambda: lipschitz(networks.actor, options, batch),
        "range": lambda: range_(decision),
    }
    return {name: term() for name, term in terms.items() if options.terms[name]}
