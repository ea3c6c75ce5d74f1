"""The learner: from a source of windows to new weights."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from sb3_irl.config.config import Config
from sb3_irl.config.options import TERMS, Options
from sb3_irl.config.schedules import Lesson
from sb3_irl.core.actor import rate_cost
from sb3_irl.core.control import ControlLaw
from sb3_irl.core.dynamics import STATE_LIMIT
from sb3_irl.core.mlp import NormalizedMLP, follow
from sb3_irl.core.networks import TOLL, Batch, Ledger, Networks
from sb3_irl.learning import collocation, pacing, recall
from sb3_irl.learning.batches import encode, rehearse, without_glitches
from sb3_irl.learning.objective import losses
from sb3_irl.learning.survey import Survey
from sb3_irl.learning.targets import Targets, bootstrap
from sb3_irl.learning.windows import Source
from sb3_irl.paper.terms import kolmogorov_target
from sb3_irl.units.encoder import Encoder

#: The actor's average, which acts deterministically, spans this many updates, or this share of all if that is more.
AVERAGED_UPDATES, AVERAGED_SHARE = 100, 0.02
#: Values add up at most this many steps' rewards, as far as the critic's bins are concerned.
LONGEST_HORIZON = 1_000
#: The share of keepsakes in a batch until the buffer has filled. More would hold on to a plant that has changed.
REHEARSAL = 0.2
#: No standardised loss is this large, and one that is would soon overflow the weights.
DIVERGED = 1e15
#: Bounds of ln α, which would run away while the target entropy is out of reach, or while no reward opposes it.
LOG_TEMPERATURE = -6.0, 3.0
#: Once in so many updates, the ESE sees as many of the newest steps in order, and learns how its errors add up.
PERSISTENCE_STEPS = 256
PAPER_NAMES = {"critic": "VE", "estimator": "ESE", "actor": "APG"}


class Progress(NamedTuple):
    """How far a model has come.

    :param experience: how many transitions the networks have been taught from, which the defaults' schedules follow
    :param remaining: the argument of a learning rate that is a function
    :param held: how far the source stands for that experience; the rest is made up with keepsakes
    """

    experience: int
    remaining: float = 1.0
    held: float = 1.0
    lesson: Lesson | None = None


class Learner:
    """Trains `networks`, and a learned extractor in `encoder`, for the control law that they will serve."""

    def __init__(self, encoder: Encoder, networks: Networks, law: ControlLaw, optimizer: torch.optim.Optimizer) -> None:
        self.encoder, self.networks, self.law, self.optimizer = encoder, networks, law, optimizer
        self.n_updates, self.survey = 0, Survey(encoder, networks, law.fence)
        self._normalized = [net for net in networks.modules() if isinstance(net, NormalizedMLP)]
        self._losses: dict[str, float] = {}
        self._wary, self._trusted, self._trust = False, False, 0.0
        self._walkers: collocation.Walkers | None = None

    def train(self, config: Config, source: Source, n_updates: int, progress: Progress) -> dict[str, float]:
        """Make `n_updates` updates, and return the values to log."""
        seen, remaining, held, lesson = progress
        experience = pacing.maturity(config.options, seen, self.n_updates)
        lesson = lesson and lesson._replace(experience=lesson.experience + experience - seen)
        self.survey.held = held
        for net in self._normalized:
            vars(net)["frozen"] = held < 1
        if self.survey.is_due(experience, self.n_updates):
            self.survey.take(source, experience, self.n_updates)
        if lesson and lesson.careful and self.survey.lost:  # with nothing to gain, there is no reason to depart from it
            lesson = lesson._replace(experience=experience)
        self._wary = bool(lesson and lesson.careful and lesson.deference(experience, config.options.h))
        self._trusted = config.trusts(self._trust) and not self._wary  # whose points do not walk
        options = config.at(experience, bool(self.networks.estimator.ends), self.survey.longest_horizon, lesson, self._trusted)
        scarcity = config.scarcity(experience)
        rate = options.learning_rate
        rate = max(rate(min(max(remaining, 0.0), 1.0)) if callable(rate) else rate, 0.0)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("share", 1)
        if not isinstance(options.ent_coef, str):
            self.networks.set_temperature(options.ent_coef)
        if options.target_update_interval == "rollout":
            follow(self.networks.critic_target, self.networks.critic, options.tau)
        # Learned features change with every update, so their updates share nothing.
        size = 1 if self.encoder.n_learned else pacing.round_size(options, experience, self.encoder.size)
        # Even draws would replay the first steps far more often than the last. Logs come in no order that matters.
        recent = options.preset == "default" and not (lesson and experience <= lesson.experience)
        n_rounds = max(n_updates // size, 1)
        for start, stop in pairwise([self.n_updates + index * n_updates // n_rounds for index in range(n_rounds + 1)]):
            if stop > start:
                self._round(options, source, range(start, stop), experience, scarcity, recent)
        values = {"learning_rate": rate, "gamma": options.gamma, "smoothness": float(self.networks.rate_weight(options))}
        values["ent_coef"] = math.exp(self.networks.log_temperature.item())
        return values | {f"{name}_loss": value for name, value in self._losses.items()}

    def ledger(self, options: Options) -> Ledger:
        """Scaled rewards have a typical size of h a step."""
        changes = self.networks.estimator.changes
        horizon = 1 / max(1 - options.gamma * (1 - self.survey.hazard), options.h / LONGEST_HORIZON)
        ledger = Ledger(
            changes.gain[-1].item() * options.h, changes.shift[-1].item(), horizon, typical=changes.scale[-1].item()
        )
        tolled = self._trusted and isinstance(options.smoothness, str)
        ledger = ledger._replace(wary=self._wary, toll=TOLL * tolled)
        if options.gamma == 1 or not (self.networks.critic.centred and self.survey.held == 1):
            return ledger
        best = max(self.survey.best / (1 - options.gamma), self.survey.best if self.networks.estimator.ends else -math.inf)
        return ledger._replace(ceiling=(best - ledger.baseline) * ledger.gain)

    def _round(self, options: Options, source: Source, numbers: range, experience: int, scarcity: float, recent: bool) -> None:
        """The updates with these `numbers` share one draw and one pass for their targets."""
        networks, survey, count = self.networks, self.survey, len(numbers)
        estimator, draw = networks.estimator, (count * options.batch_size, options.n_steps, options.gamma)
        if options.recalls:
            windows = recall.recalled(source, *draw, self.encoder, estimator, self.law, recent)
        else:
            windows = source.sample(*draw, recent=recent)
        windows = survey.screened(windows)
        if survey.is_due(experience, numbers.start):
            survey.take(source, experience, numbers.start)
        ledger = self.ledger(options)
        for critic in (networks.critic, networks.critic_target):
            critic.set_horizon(ledger.horizon * options.h)
        batch = without_glitches(encode(windows, self.encoder, self.law, ledger), len(source), estimator.n_readings)
        if survey.held < 1 and not networks.keepsakes.is_empty():
            batch = rehearse(batch, REHEARSAL, networks.keepsakes, self.encoder, self.law.lag, ledger, options.gamma)
        targets = self.targets(options, batch, count, scarcity)
        batches = zip(*(field.chunk(count) for field in batch), strict=True)
        shares = zip(*(field.chunk(count) for field in targets), strict=True)
        for number, rows, share in zip(numbers, batches, shares, strict=True):
            everyone = number % options.policy_delay == 0
            self._descend(options, losses(networks, options, Batch(*rows), Targets(*share), self.law.lag, everyone))
        # One step says all that an untrained ESE can take in, and learned features move faster than a forecast can follow.
        if options.terms["forecast"] and (options.observer or scarcity < 0.2) and not self.encoder.n_learned:
            paths = recall.forecast_windows(source, estimator)
            if len(paths.mask) > 1:
                paths = paths._replace(reward=survey.screen.clean(paths.reward))
                self._descend(options, {"forecast": recall.forecast_loss(paths, self.encoder, estimator)})
        for net in self._normalized:
            net.project()
        if isinstance(options.ent_coef, str):
            networks.log_temperature.data.clamp_(*LOG_TEMPERATURE)
        follow(
            networks.actor_average,
            networks.actor,
            1 - (1 - 1 / max(AVERAGED_UPDATES, AVERAGED_SHARE * numbers.start)) ** count,
        )
        if isinstance(interval := options.target_update_interval, int):
            follow(
                networks.critic_target, networks.critic, 1 - (1 - options.tau) ** sum(each % interval == 0 for each in numbers)
            )
        due = not options.observer and any(number % PERSISTENCE_STEPS == 0 for number in numbers)
        if due and (latest := source.latest(PERSISTENCE_STEPS)):
            with torch.no_grad():
                batch = encode(latest, self.encoder, self.law, ledger)
                networks.estimator.measure_persistence(batch.state, batch.action, batch.change(estimator.n_states))
        self.n_updates = numbers.stop

    @torch.no_grad()
    def targets(self, options: Options, batch: Batch, n_updates: int = 1, scarcity: float = 0.0) -> Targets:
        """The targets of several updates at once."""
        networks, ledger = self.networks, self.ledger(options)

        def label(target: Tensor) -> Tensor:
            return networks.critic.label(target.clamp(max=ledger.ceiling))

        change = networks.estimator.standardise(batch.change(networks.estimator.n_states))
        increment = networks.actor.increment(batch.cue, batch.last_action, options.span)
        action, cost, _ = networks.draw(options, increment, batch.last_action)
        toll = ledger.toll_after(change[:, -1]) * self.survey.continuity
        if ledger.toll:
            cost = cost + rate_cost(increment, batch.last_action, options.span) * toll
        td = label(bootstrap(networks, options, batch.path_reward, batch.path_discount, batch.last_state, action, cost))
        kolmogorov = (
            label(kolmogorov_target(networks, options, batch, change[:, -1])) if options.terms["kolmogorov"] else td[:0]
        )
        # An episode's first move, from rest, is no roughness, so the rate cost counts for the share of steps that follow one.
        rate_weight = cost.new_ones(n_updates) * networks.rate_weight(options) * self.survey.continuity
        if not options.terms["collocation"]:
            return Targets(change, td, kolmogorov, batch.last_state[:0], action[:0], td[:0], cost[:0], rate_weight, toll)
        length = (change.norm(dim=1).clamp(max=STATE_LIMIT * change.shape[1] ** 0.5) + 0.1) * (
            batch.path_discount.sign() + 1e-6
        )
        size = n_updates * math.ceil(options.collocation_ratio * len(td) / n_updates)
        state, action = collocation.jitter(batch.last_state, action, length, size, ledger.wary)
        state = collocation.scatter(state, scarcity / 4 if ledger.wary else scarcity)
        if self._walkers and not ledger.wary:
            state, action = collocation.walk_on(self._walkers, options, state, action)
        rollout = collocation.roll_out(networks, options, ledger, state, action, self.law)
        self._trust += (rollout.trust.mean().item() - self._trust) / 10
        self._walkers = collocation.walkers_after(rollout, options, action)
        target = label(bootstrap(networks, options, *rollout[:-1]))
        return Targets(change, td, kolmogorov, state, action, target, rollout.trust, rate_weight, toll)

    def _descend(self, options: Options, terms: dict[str, Tensor]) -> None:
        if not terms:
            return
        stacked = torch.stack(list(terms.values()))
        for name, value in zip(terms, stacked.tolist(), strict=True):
            if not abs(value) < DIVERGED:
                raise ValueError(
                    f"The {TERMS[name]} network ({PAPER_NAMES[TERMS[name]]}) diverged: its {name!r} loss is {value:g}. "
                    "This update was not applied. Lower learning_rate."
                )
            self._losses[name] = value
        for group in self.optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
        stacked.backward(stacked.new_tensor([options.terms[name] for name in terms]))
        self.optimizer.step()
