"""What the learner asks of a source of experience."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from sb3_irl.units.sensor import Observation


class Windows(NamedTuple):
    """B runs of up to T successive steps, time first and in the task's units. Actions lie in [-1, 1]."""

    #: The observations after so many steps of each window, from 0 to its length. Indices (..., B) give (..., B, *shape).
    #: It is a function because most learning reads two or three of the T + 1, and images are large.
    observe: Callable[[np.ndarray], Observation]
    #: (T, B, m).
    action: np.ndarray
    #: These four are (T, B). The discount is that of what follows a step, unless the step terminates.
    reward: np.ndarray
    discount: np.ndarray
    terminated: np.ndarray
    #: Whether a step belongs to its window, which stops at the end of an episode or of the data.
    mask: np.ndarray
    #: Each window's weight for the VE and for the ESE, (B,).
    weight: np.ndarray
    model_weight: np.ndarray
    #: How many of each window's steps are its lead, (B,).
    lead: np.ndarray | None = None
    #: Like `observe`, for the states that the networks read, where those depend on earlier steps.
    recalled: Callable[[np.ndarray], Tensor] | None = None


class Source(Protocol):
    """A replay buffer, or any other store of transitions."""

    def __len__(self) -> int:
        """How many transitions there are."""

    def sample(self, size: int, n_steps: int, gamma: float, lead: int = 0, recent: bool = False) -> Windows:
        """`size` windows in random order. Up to `lead` earlier steps of its episode come before each one's random step.

        With `recent`, newer steps may be drawn more often.
        """

    def latest(self, size: int) -> Windows | None:
        """Up to `size` successive transitions as windows of one step, or None if their order is unknown."""
