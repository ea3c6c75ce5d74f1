"""The environment state estimator (ESE): the SDE that models the plant, and the objectives that train it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from sb3_irl.core.mlp import MLP, Architecture
from sb3_irl.core.moments import Moments
from sb3_irl.core.sde import Diffusion

#: Bounds of ln g, relative to a typical change. A deterministic plant would drive g to zero.
LOG_G = (-5.0, 2.0)
#: Standardised states are clipped to this many deviations.
STATE_LIMIT = 10.0
#: Changes are clipped to this many typical ones. Of a coordinate that seldom moves, the typical change can be next to nothing.
CHANGE_LIMIT = STATE_LIMIT**2
#: An error of more than this many deviations, or typical changes, pulls no harder than one of this size.
OUTLIER = 3.0


class Estimate(NamedTuple):
    """One training step ahead. The first two cover the state's change and then the reward, in typical sizes."""

    drift: Tensor
    diffusion: Diffusion
    termination_logit: Tensor


class StateEstimator(nn.Module):
    """ds = f dt + g dB (eq. 1), with the reward earned so far as one more coordinate.

    :param h: the training step
    """

    persistence: Tensor
    ends: Tensor

    def __init__(self, n_states: int, n_actions: int, architecture: Architecture, h: float, full: bool = False) -> None:
        super().__init__()
        #: A state starts with the coordinates that are read. Only an observer has others.
        self.n_states, self.n_readings, self.h = n_states, n_states, h
        self.sections = [n_states + 1, Diffusion.n_outputs(n_states + 1, full), 1]
        self.net = MLP(n_states + n_actions, sum(self.sections), architecture)
        self.changes = Moments(n_states + 1)
        # The correlation of successive errors: near 0 for noise in the plant, near 1 for the model's own bias.
        self.register_buffer("persistence", torch.zeros(n_states + 1))
        # 1 once the plant has been seen to terminate. Until then the least doubt would cut every imagined value short.
        self.register_buffer("ends", torch.zeros(()))

    def forward(self, state: Tensor, action: Tensor) -> Estimate:
        point = torch.cat([state, action], 1)
        drift, outputs, logit = self.net.forward(point).split_with_sizes(self.sections, 1)
        return Estimate(self._drift(point, drift), Diffusion.from_outputs(outputs, self.n_states + 1, *LOG_G), logit[:, 0])

    def drift(self, state: Tensor, action: Tensor, reward: bool = False) -> Tensor:
        """The state's drift alone, or with the reward's."""
        point = torch.cat([state, action], 1)
        return self._drift(point, self.net.forward(point).narrow(1, 0, self.n_states + reward))

    def _drift(self, point: Tensor, outputs: Tensor) -> Tensor:
        return outputs

    def start(self, reading: Tensor) -> Tensor:
        """The state that a first reading stands for."""
        return reading

    def correct(self, state: Tensor, reading: Tensor, last: Tensor, trust: Tensor, elapsed: Tensor) -> Tensor:
        """The state after a reading, from its forecast over `elapsed` training steps since the `last` one."""
        return reading

    def standardise(self, change: Tensor) -> Tensor:
        """A change of the state, and a reward, as `forward` predicts them."""
        return ((change - self.changes.shift) * self.changes.gain).clamp(-CHANGE_LIMIT, CHANGE_LIMIT)

    def coefficients(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """f (B, n) and g (B, n, n) of the state alone."""
        estimate, scale = self.forward(state, action), self.changes.scale[:-1]
        g = scale[:, None] * estimate.diffusion.matrix()[:, :-1, :-1]
        return scale * estimate.drift[:, :-1] / self.h, g / self.h**0.5

    def advance(self, state: Tensor, estimate: Estimate, noise: Tensor) -> tuple[Tensor, Tensor]:
        """One Euler-Maruyama training step: the next state and the reward, in its typical size."""
        change = estimate.drift + estimate.diffusion.apply(noise)
        state = torch.addcmul(state, change[:, :-1], self.changes.scale[:-1])
        return state.clamp(-STATE_LIMIT, STATE_LIMIT), change[:, -1]

    def roll(self, state: Tensor, actions: list[Tensor], h: float, scale: Tensor | None = None) -> Tensor:
        """Follow the drift through `actions`, holding each for a time h, in steps no longer than the trained one.

        :param scale: the size of a typical change, in place of the trained one
        """
        parts = int(h / self.h - 1e-6) + 1
        share, scale = h / self.h / parts, self.changes.scale[:-1] if scale is None else scale
        for action in actions:
            for _ in range(parts):
                state = torch.addcmul(state, self.drift(state, action), scale, value=share)
        return state.clamp(-STATE_LIMIT, STATE_LIMIT)

    def forecast(self, state: Tensor, actions: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The drift's path along a plan, and the root mean square distance of noisy paths from it.

        :param state: (B, n)
        :param actions: (T, B, m)
        :param noise: (T, P, n + 1), standard normal, for P paths
        :return: two of (T, B, n)
        """
        batch, n_paths = len(state), noise.shape[1]
        paths, error = state.repeat(n_paths, 1), noise[0]
        means, spreads = [], []
        for index, action in enumerate(actions):
            if index:
                error = self.persistence * error + (1 - self.persistence.square()).sqrt() * noise[index]
            estimate = self.forward(paths, action.repeat(n_paths, 1))
            paths, _ = self.advance(paths, estimate, error.repeat_interleave(batch, 0))
            state = self.roll(state, [action], self.h)
            means.append(state)
            spreads.append((paths.view(n_paths, batch, -1) - state).square().mean(0).sqrt())
        return torch.stack(means), torch.stack(spreads)

    @torch.no_grad()
    def measure_persistence(self, state: Tensor, action: Tensor, change: Tensor) -> None:
        """Refine `persistence` on successive transitions."""
        estimate = self.forward(state, action)
        error = estimate.diffusion.whiten(self.standardise(change) - estimate.drift).clamp(-3, 3)
        correlation = torch.cosine_similarity(error[:-1], error[1:], dim=0)
        self.persistence.lerp_(correlation.clamp(0, 1), 0.5)


def half_square(error: Tensor) -> Tensor:
    return huber_loss(error, torch.zeros_like(error), reduction="none", delta=OUTLIER)


def likelihood_loss(estimate: Estimate, change: Tensor) -> Tensor:
    """|g⁻¹(Δs − f·dt)|²/(2dt) + ln det g (eq. 48-51, with the data kept in), for each coordinate. (B,)."""
    return (half_square(estimate.diffusion.whiten(change - estimate.drift)) + estimate.diffusion.log_scale).mean(1)


def prediction_loss(estimate: Estimate, change: Tensor) -> Tensor:
    """|Δs − f·dt|² (the second eq. 48, without g), for each coordinate. (B,)."""
    return 2 * half_square(change - estimate.drift).mean(1)


def termination_loss(estimate: Estimate, terminated: Tensor) -> Tensor:
    """The cross-entropy of reaching the boundary of eq. 33-35. (B,)."""
    return binary_cross_entropy_with_logits(estimate.termination_logit, terminated, reduction="none")
