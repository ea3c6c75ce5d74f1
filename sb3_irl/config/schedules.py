"""Defaults that change with experience. A value that the user gives has no schedule."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

#: The defaults that grow do so between these numbers of steps.
GROWTH = 10_000, 50_000
#: The default rate cost stops growing when it takes this share of a typical reward from the critic's targets.
RATE_BUDGET = 0.3


class Progress(NamedTuple):
    """How far a model has come."""

    experience: int
    #: 1 at the start of a model's life, and toward 0 as experience grows.
    scarcity: float
    #: The rate cost that recent moves would incur at a weight of 1, in typical rewards.
    activity: float


@dataclass(frozen=True)
class HeadStart:
    """Begins at `start` times the final value."""

    start: float

    def at(self, final: float, progress: Progress) -> float:
        return final * (1 + (self.start - 1) * progress.scarcity)


@dataclass(frozen=True)
class Growth:
    """Begins at `start`."""

    start: float

    def at(self, final: float, progress: Progress) -> float:
        return float(np.interp(progress.experience, GROWTH, (self.start, final)))


@dataclass(frozen=True)
class GrowingHorizon:
    """A discount that begins at `start`. A long horizon from the first step teaches a body to stand still."""

    start: float

    def at(self, final: float, progress: Progress) -> float:
        return final if final == self.start else 1 - 1 / Growth(1 / (1 - self.start)).at(1 / (1 - final), progress)


@dataclass(frozen=True)
class AffordableGrowth:
    """A rate cost that grows only as far as the task can afford. Past that, a fast gait is given up for standing still."""

    start: float

    def at(self, final: float, progress: Progress) -> float:
        return min(Growth(self.start).at(final, progress), max(self.start, RATE_BUDGET / max(progress.activity, 1e-12)))


type Schedule = HeadStart | Growth | GrowingHorizon | AffordableGrowth
KINDS = {kind.__name__: kind for kind in (HeadStart, Growth, GrowingHorizon, AffordableGrowth)}
