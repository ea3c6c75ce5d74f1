"""The paper's way to act: Euler increments, each chosen one step before it is applied."""

from typing import override

import torch
from torch import Tensor

from sb3_irl.core.actor import ActionGenerator, Increment
from sb3_irl.core.control import ControlLaw, Override
from sb3_irl.core.sde import Diffusion


class EulerGenerator(ActionGenerator):
    """The paper's a' = a + μh + σ√h·ε (eq. 55-57), with μ bounded and a' clipped."""

    n_drifts = 1

    @override
    def coefficients(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        (drift,), diffusion = self._read(state, action)
        return drift.tanh(), diffusion.matrix()

    @override
    def _increment(self, drifts: list[Tensor], diffusion: Diffusion, action: Tensor, h: float) -> Increment:
        return Increment(torch.add(action, drifts[0].tanh(), alpha=h), diffusion, h, clipped=True)


class LaggedLaw(ControlLaw):
    """Sends the increment that the previous observation chose, and remembers the next."""

    lag = 1

    @override
    def _decide(
        self,
        actor: ActionGenerator,
        state: Tensor,
        previous: Tensor,
        planned: list[Tensor],
        noise: Tensor | None,
        override: Override | None,
    ) -> tuple[Tensor, list[Tensor]]:
        action = self.limit(previous + planned[0], previous, override)
        return action, [self.limit(self._follow(actor, state, action, noise), action) - action]
