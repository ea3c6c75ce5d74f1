"""The named loss terms, each a loss for every row. All gradient routing is here.

Each term moves the network that `TERMS` names. The critic's also move a learned feature extractor, through
`batch.state`, and `temperature` moves α alone.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from sb3_irl.config.options import TERMS, Options
from sb3_irl.core.actor import imitation_loss, improvement_loss, temperature_loss
from sb3_irl.core.dynamics import likelihood_loss, prediction_loss, termination_loss
from sb3_irl.core.networks import Batch, Decision, Networks
from sb3_irl.learning.targets import Targets
from sb3_irl.paper import terms as paper

#: One row in this many shows the APG an unrelated previous action, so that it is good from any.
RESTART_EVERY = 8
#: Imitation stiffens with Q's slope, so that a term of weight w lets Q pull an action about this over 4w of the data's
#: spread from the one shown, whatever the size of Q. The spread counts as at least the second number.
PLIANCY, NARROWEST = 30.0, 0.03


def losses(
    networks: Networks, options: Options, batch: Batch, targets: Targets, lag: int = 0, everyone: bool = True
) -> dict[str, Tensor]:
    """The mean of each term that is on; without `everyone`, of the critic's alone. It compiles as one graph."""
    on = {TERMS[name] for name, weight in options.terms.items() if weight}
    terms = _of_critic(networks, options, batch, targets) if "critic" in on else {}
    if everyone and "estimator" in on:
        terms |= _of_estimator(networks, batch, targets) | paper.of_estimator(networks, options, batch)
    if everyone and "actor" in on:
        terms |= _of_actor(networks, options, batch, targets, lag)
    return {name: term.mean() for name, term in terms.items() if options.terms[name]}


def _of_critic(networks: Networks, options: Options, batch: Batch, targets: Targets) -> dict[str, Tensor]:
    critic = networks.critic
    values = critic.fit(torch.cat([batch.state, targets.point_state]), torch.cat([batch.action, targets.point_action]))
    replayed, points = values.split([len(batch.state), len(targets.point_state)], 1)
    terms = {"td": critic.loss(replayed, targets.td) * batch.weight}
    if options.terms["collocation"]:
        terms["collocation"] = critic.loss(points, targets.point_target) * (targets.point_weight * options.collocation_ratio)
    if options.terms["kolmogorov"]:
        terms["kolmogorov"] = critic.loss(replayed, targets.kolmogorov) * (batch.weight * (1 - batch.terminated))
    return terms


def _of_estimator(networks: Networks, batch: Batch, targets: Targets) -> dict[str, Tensor]:
    estimate = networks.estimator(batch.state.detach()[:, : networks.estimator.n_states], batch.action)
    return {
        "likelihood": likelihood_loss(estimate, targets.change) * batch.model_weight,
        "prediction": prediction_loss(estimate, targets.change) * batch.model_weight,
        "termination": termination_loss(estimate, batch.terminated) * batch.weight,
    }


def _of_actor(networks: Networks, options: Options, batch: Batch, targets: Targets, lag: int) -> dict[str, Tensor]:
    cue, previous, state, points, restarts = batch.cue, batch.last_action, batch.last_state, 0, 0
    toll = targets.toll
    if not lag:  # the first rows give way to collocation points, and then to rows whose own action is known
        restarts = len(cue) // 2 if options.terms["imitation"] else 0 if options.track else len(cue) // RESTART_EVERY
        points = min(len(targets.point_state), len(cue) // (4 if options.terms["imitation"] else 2))
        end, known = len(cue) - points, batch.state[:restarts].detach()
        before = known[:, -previous.shape[1] :] if options.track else previous[:restarts].roll(1, 0)
        state = cue = torch.cat([targets.point_state[:points], known, cue[restarts:end]])
        previous = torch.cat([targets.point_action[:points], before, previous[restarts:end]])
        toll = pad(toll[restarts:end], (points + restarts, 0))
    increment = networks.actor.increment(cue, previous, options.span, fit=True)
    drawn = networks.draw(options, increment, previous, targets.rate_weight[0] + toll)
    decision = Decision(cue, previous, state, increment, *drawn)
    terms = paper.of_actor(networks, options, batch, decision)
    if options.terms["improvement"]:
        terms["improvement"] = improvement_loss(networks.value(state, decision.action), decision.cost) / options.span
    if options.terms["imitation"] and restarts:
        rows, shown = slice(points, points + restarts), batch.action[:restarts]
        with torch.no_grad():  # Q's slope, over a move of the size that the data have
            spread = shown.std(0, correction=0).mean() + NARROWEST
            nudge = spread * torch.randn_like(shown)
            ends = networks.value(state[rows].repeat(2, 1), torch.cat([shown + nudge, shown - nudge])).view(2, -1)
            stiffness = (ends[0] - ends[1]).abs().mean() / (PLIANCY * spread.square())
        intended = imitation_loss(increment.squash(increment.centre)[rows], shown)
        terms["imitation"] = imitation_loss(decision.action[rows], shown) + intended * stiffness
    if isinstance(options.ent_coef, str):  # the entropy is held where the plant really goes
        terms["temperature"] = temperature_loss(
            networks.log_temperature, decision.log_density[points:].detach(), options.target_entropy
        )
    return terms
