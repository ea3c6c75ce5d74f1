"""IRL without a part that no argument turns off."""

from typing import Any, override

import torch
from torch import Tensor

from sb3_irl import IRL, MlpPolicy
from sb3_irl.config.options import Options
from sb3_irl.core.actor import ActionGenerator, Increment
from sb3_irl.core.mlp import Architecture
from sb3_irl.core.networks import Ledger, Networks
from sb3_irl.core.sde import Diffusion
from sb3_irl.learning.learner import Learner
from sb3_irl.learning.targets import Targets


class StatelessGenerator(ActionGenerator):
    """SAC's actor: a squashed Gaussian that ignores the previous action."""

    n_drifts = 1

    def increment(self, state: Tensor, action: Tensor, h: float, fit: bool = False) -> Increment:
        return super().increment(state, torch.zeros_like(action), h, fit)

    def step(self, state: Tensor, action: Tensor, h: float) -> Tensor:
        return super().step(state, torch.zeros_like(action), h)

    def _increment(self, drifts: list[Tensor], diffusion: Diffusion, action: Tensor, h: float) -> Increment:
        return Increment(drifts[0], diffusion, 1.0)


class StatelessPolicy(MlpPolicy):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        architecture = Architecture(self.actor.net.hidden, self.activation_fn, batch_norm=bool(self._arguments["batch_norm"]))
        actor = StatelessGenerator(self.encoder.size, self.actuator.size, architecture)
        self.networks = Networks(actor, self.estimator, self.critic)
        self.optimizer = self._make_optimizer(self.optimizer.defaults["lr"])


class UntolledLearner(Learner):
    @override
    def ledger(self, options: Options) -> Ledger:
        return super().ledger(options)._replace(toll=0.0)


class DoubtingLearner(Learner):
    @override
    def targets(self, *args: Any, **kwargs: Any) -> Targets:
        targets, self._trust = super().targets(*args, **kwargs), 0.0
        return targets


class Untolled(IRL):
    """The rate cost does not rise where the ESE is trusted."""

    learner_class = UntolledLearner


class Doubting(IRL):
    """The ESE is never trusted as a whole, so there is no toll, and TD targets keep their length. Collocation stays."""

    learner_class = DoubtingLearner
