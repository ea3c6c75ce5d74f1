"""What an update needs to know."""

import math
from dataclasses import dataclass

#: The most decisions in the rollout of a collocation point.
MOST_DECISIONS = 3


def steps_in_reference(h: float) -> int:
    """How many steps of length h cover a reference step, give or take a tenth of one."""
    return max(math.ceil(1 / h - 0.1), 1)


@dataclass(frozen=True)
class Settings:
    """`lagged` is the paper's timing. The rest are `IRL`'s arguments, with any head start applied."""

    terms: dict[str, float]
    h: float
    gamma: float
    n_steps: int
    lagged: bool
    smoothness: float
    target_entropy: float
    pessimism: float
    collocation_ratio: float
    lipschitz_bound: float
    #: 1 at the start of a model's life, and toward 0 as experience grows.
    scarcity: float

    @property
    def stride(self) -> int:
        """For how many steps learning holds each action.

        One very short step changes Q by less than the critic's error, so on a fast plant a decision lasts a
        reference step. The APG is an SDE, so what it learns over that time also serves at the plant's own rate.
        """
        steps = min(self.n_steps, steps_in_reference(self.h))
        return steps if steps > MOST_DECISIONS else 1

    @property
    def n_decisions(self) -> int:
        """How many decisions a TD target spans."""
        return self.n_steps // self.stride

    @property
    def span(self) -> float:
        """The time of one decision, in reference steps."""
        return self.stride * self.h
