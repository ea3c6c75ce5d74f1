"""The container of everything that is learned, and the batch that it learns from."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sb3_irl.config.options import Options
from sb3_irl.core.actor import ActionGenerator, Increment, rate_cost
from sb3_irl.core.critic import ValueEstimator
from sb3_irl.core.dynamics import StateEstimator
from sb3_irl.core.keepsakes import Keepsakes
from sb3_irl.core.mlp import slow_copy

#: The default rate cost is α times this for each squared move. It is what the entropy's weight charges for leaving
#: a Brownian motion whose variance over a reference step is the inverse of twice this.
STIFFNESS = 5.0
#: Near an equilibrium Q is flat, α is small, and the critic's errors make the action chatter. So where the ESE is trusted,
#: λ is this much higher after a step that earned a typical reward above the mean, and Q is charged for that part.
TOLL = 1.0


class Batch(NamedTuple):
    """Replayed paths of up to `n_steps` transitions. `reward` is in the task's units."""

    state: Tensor
    action: Tensor
    reward: Tensor
    next_state: Tensor
    terminated: Tensor
    #: The discounted reward of the whole path in the units of Q, and the discount of what follows it (0 after a termination).
    path_reward: Tensor
    path_discount: Tensor
    #: After a termination, these are where an episode might start again: the first state, and the action at rest.
    last_state: Tensor
    last_action: Tensor
    #: The state from which the APG chooses the action after `last_action`; the timing decides which that is.
    cue: Tensor
    #: Each row's weight for the VE and for the ESE.
    weight: Tensor
    model_weight: Tensor

    def change(self, n_states: int) -> Tensor:
        """What the ESE predicts: the change of its own coordinates, which come first, and then the reward."""
        return torch.cat([(self.next_state - self.state.detach())[:, :n_states], self.reward[:, None]], 1)


class Ledger(NamedTuple):
    """How rewards become values: Q = gain·(return − baseline).

    :param shift: the mean reward, or 0
    :param horizon: the expected life in steps, under the discount
    """

    gain: float
    shift: float
    horizon: float
    #: No value is higher than that of the best reward seen, earned for ever.
    ceiling: float = math.inf
    #: The size of a typical reward, in the task's units.
    typical: float = 1.0
    #: Whether the data were kept safe by other hands, so that they say nothing of the dangers that lie beyond them.
    wary: bool = False
    #: `TOLL` where it is levied, and else 0.
    toll: float = 0.0

    def toll_after(self, reward: Tensor) -> Tensor:
        """What λ gains after a `reward` in typical sizes. Where nothing is earned, standing still is worth nothing. (B,)."""
        return reward.clamp(0, 1) * self.toll

    @property
    def baseline(self) -> float:
        return self.shift * self.horizon

    def book[Array: (Tensor, np.ndarray)](self, reward: Array, discount: Array) -> Array:
        """The R for which Q = R + discount·Q'. A termination forfeits the baseline, so that the task stays the same."""
        return (reward - self.baseline * (1 - discount)) * self.gain


class Decision(NamedTuple):
    """The APG's choice in one update."""

    #: What it sees, the action that it moves from, and the state in which its choice is applied.
    cue: Tensor
    previous: Tensor
    state: Tensor
    increment: Increment
    #: A draw from the increment, as `Networks.draw` gives it.
    action: Tensor
    cost: Tensor
    log_density: Tensor


class Networks(nn.Module):
    """The APG, the ESE and the VE, two slow copies, the entropy's weight α, and some transitions to rehearse."""

    def __init__(self, actor: ActionGenerator, estimator: StateEstimator, critic: ValueEstimator) -> None:
        super().__init__()
        self.actor, self.estimator, self.critic = actor, estimator, critic
        self.actor_average = slow_copy(actor)
        self.critic_target = slow_copy(critic)
        self.log_temperature = nn.Parameter(torch.zeros(()))
        self.keepsakes = Keepsakes(estimator.n_readings, actor.n_actions)

    def set_temperature(self, value: float) -> None:
        self.log_temperature.data.fill_(math.log(max(value, 1e-30)))

    def rate_weight(self, options: Options) -> Tensor | float:
        """λ, which by default shares the entropy's weight and so needs no unit of reward."""
        if isinstance(options.smoothness, str):
            return self.log_temperature.detach().exp() * (STIFFNESS * options.task.n_actions)
        return options.smoothness

    def draw(
        self, options: Options, increment: Increment, action: Tensor, rate_weight: Tensor | float | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The action that follows `action`, its cost c = α·h·ln π + λ·mean(Δa²)/h, and ln π.

        Unless λ is passed, it is the one that Q is charged. The default is not: standing still would then have a value
        of its own, and an agent that has yet to find a reward would settle for it.
        """
        following, log_density = increment.draw(torch.randn_like(action))
        cost = log_density * (self.log_temperature.detach().exp() * options.span)
        if rate_weight is None and not isinstance(options.smoothness, str):
            rate_weight = options.smoothness
        return (
            following,
            cost if rate_weight is None else cost + rate_cost(increment, action, options.span) * rate_weight,
            log_density,
        )

    def value(self, state: Tensor, action: Tensor) -> Tensor:
        """What the APG climbs: the target critic, whose averaged weights give a far steadier slope. (B,)."""
        return self.critic_target(state, action).mean(0)
