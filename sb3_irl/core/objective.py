"""The named loss terms. All gradient routing is here: each term moves one network and no other."""

from functools import cached_property

import torch
from torch import Tensor

from sb3_irl.core import action_generator as apg
from sb3_irl.core import state_estimator as ese
from sb3_irl.core import value_estimator as ve
from sb3_irl.core.networks import Batch, Networks
from sb3_irl.core.penalties import lipschitz_penalty, range_penalty
from sb3_irl.core.settings import Settings
from sb3_irl.core.targets import Targets

#: Each term's network. The name also serves as its method below, its weight and its log key.
TERMS = {
    "td": "critic",
    "collocation": "critic",
    "kolmogorov": "critic",
    "likelihood": "estimator",
    "prediction": "estimator",
    "termination": "estimator",
    "state_lipschitz": "estimator",
    "improvement": "actor",
    "generator": "actor",
    "score": "actor",
    "action_lipschitz": "actor",
    "range": "actor",
    "temperature": "actor",
}
#: One row in this many shows the APG an unrelated previous action, so that it is good from any.
RESTART_EVERY = 8


class Losses:
    """The terms of one update, each a loss for every row. Forward passes that terms share are made once."""

    def __init__(self, networks: Networks, settings: Settings, batch: Batch, targets: Targets) -> None:
        self.networks, self.settings, self.batch, self.targets = networks, settings, batch, targets

    # The VE. A learned feature extractor belongs to it, through `batch.state`.

    @cached_property
    def _values(self) -> tuple[Tensor, ...]:
        batch, targets = self.batch, self.targets
        state = torch.cat([batch.state, targets.point_state])
        values = self.networks.critic(state, torch.cat([batch.action, targets.point_action]))
        return values.split([len(batch.state), len(targets.point_target)], 1)

    def td(self) -> Tensor:
        return ve.regression_loss(self._values[0], self.targets.td) * self.batch.weight

    def collocation(self) -> Tensor:
        weight = self.targets.point_weight * self.settings.collocation_ratio
        return ve.regression_loss(self._values[1], self.targets.point_target) * weight

    def kolmogorov(self) -> Tensor:
        weight = self.batch.weight * (1 - self.batch.terminated)
        return ve.regression_loss(self._values[0], self.targets.kolmogorov) * weight

    # The ESE.

    @cached_property
    def _estimate(self) -> ese.Estimate:
        return self.networks.estimator(self.batch.state.detach(), self.batch.action)

    def likelihood(self) -> Tensor:
        return ese.likelihood_loss(self._estimate, self.targets.change) * self.batch.model_weight

    def prediction(self) -> Tensor:
        return ese.prediction_loss(self._estimate, self.targets.change) * self.batch.model_weight

    def termination(self) -> Tensor:
        return ese.termination_loss(self._estimate, self.batch.terminated) * self.batch.weight

    def state_lipschitz(self) -> Tensor:
        return self._lipschitz(self.networks.estimator)

    # The APG.

    @cached_property
    def _decision(self) -> tuple[Tensor, Tensor, Tensor]:
        """What the APG sees, the action that it moves from, and the state in which its choice is applied."""
        batch, targets = self.batch, self.targets
        if self.settings.lagged:
            return batch.cue, batch.last_action, batch.last_state
        restarts, points = len(batch.cue) // RESTART_EVERY, self._n_points
        end = len(batch.cue) - points
        state = torch.cat([targets.point_state[:points], batch.state[:restarts].detach(), batch.cue[restarts:end]])
        unrelated = batch.last_action[:restarts].roll(1, 0)
        return state, torch.cat([targets.point_action[:points], unrelated, batch.last_action[restarts:end]]), state

    @cached_property
    def _n_points(self) -> int:
        """How many of the APG's rows, the first ones, are collocation points."""
        return 0 if self.settings.lagged else min(len(self.targets.point_state), len(self.batch.cue) // 2)

    @cached_property
    def _increment(self) -> apg.Increment:
        return self.networks.actor(*self._decision[:2], self.settings.span)

    @cached_property
    def _draw(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.networks.draw(self.settings, self._increment, self._decision[1])

    def _value(self, state: Tensor, action: Tensor) -> Tensor:
        """The APG climbs the target critic, whose averaged weights give a far steadier slope."""
        return self.networks.critic_target(state, action).mean(0)

    def improvement(self) -> Tensor:
        action, cost, _ = self._draw
        return apg.improvement_loss(self._value(self._decision[2], action), cost) / self.settings.span

    def generator(self) -> Tensor:
        state, action, _ = self._decision
        drift, sigma = self.networks.actor.coefficients(state, action)
        states = state.repeat(action.shape[1], 1)
        return apg.generator_loss(lambda a: self._value(states, a), action, drift, sigma, self._draw[1] / self.settings.span)

    def score(self) -> Tensor:
        _, action, applied = self._decision
        increment = self._increment
        with torch.no_grad():
            latent = increment.latent(torch.randn_like(action))
            advantage = self._value(applied, increment.squash(latent)) - self._value(applied, action)
        return apg.score_loss(increment, latent, advantage / self.settings.span)

    def action_lipschitz(self) -> Tensor:
        return self._lipschitz(self.networks.actor)

    def range(self) -> Tensor:
        latent = self._increment.latent(torch.randn_like(self._decision[1]))
        return range_penalty(latent if self._increment.clipped else self._increment.squash(latent))

    def temperature(self) -> Tensor:
        log_density = self._draw[2][self._n_points :].detach()  # the entropy is held where the plant really goes
        return apg.temperature_loss(self.networks.log_temperature, log_density, self.settings.target_entropy)

    def _lipschitz(self, network: apg.ActionGenerator | ese.StateEstimator) -> Tensor:
        point, n = torch.cat([self.batch.state.detach(), self.batch.action], 1), self.batch.state.shape[1]

        def coefficients(points: Tensor) -> tuple[Tensor, Tensor]:
            return network.coefficients(points[:, :n], points[:, n:])

        return lipschitz_penalty(coefficients, point, torch.randn_like(point), self.settings.lipschitz_bound)
