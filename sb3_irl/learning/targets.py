"""What the VE and the ESE are regressed on, as pure functions. Nothing here carries a gradient."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from sb3_irl.config.options import Options
from sb3_irl.core.critic import combine, td_target
from sb3_irl.core.networks import Networks


class Targets(NamedTuple):
    """Targets for the rows of a batch, then collocation points with theirs. A term that is off leaves its fields empty.

    Those of the VE are in the form that its `label` gives.
    """

    change: Tensor
    td: Tensor
    kolmogorov: Tensor
    point_state: Tensor
    point_action: Tensor
    point_target: Tensor
    point_weight: Tensor
    #: λ in the APG's loss, once for each update, and what it gains in each row.
    rate_weight: Tensor
    toll: Tensor


def path_return(reward: np.ndarray, discount: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each window's discounted reward, and the discount of what follows it. Three of (T, B) to two of (B,)."""
    after = np.cumprod(np.where(mask, discount, 1), 0)
    before = np.concatenate([np.ones_like(after[:1]), after[:-1]])
    return (np.where(mask, reward, 0) * before).sum(0), after[-1]


def bootstrap(
    networks: Networks, options: Options, reward: Tensor, discount: Tensor, state: Tensor, action: Tensor, cost: Tensor
) -> Tensor:
    """R + γ·(Q̄(s', a') − c)."""
    return td_target(reward, discount, combine(networks.critic_target(state, action), options.pessimism) - cost)
