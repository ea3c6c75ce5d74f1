"""Defaults that change with experience. A value that the user gives has no schedule."""

from dataclasses import dataclass
from typing import NamedTuple

#: The default horizon grows by one step for so many steps of experience.
STEPS_A_STEP = 200
#: Deference to a lesson has halved after so many reference steps on the plant, and ends when this much is left.
LESSON_STEPS, CAREFUL_STEPS, FORGOTTEN = 1_000, 3_000, 0.01


@dataclass(frozen=True)
class HeadStart:
    """Begins at `start` times the final value, and approaches it as `scarcity` falls from 1 to 0."""

    start: float

    def at(self, final: float, experience: int, scarcity: float) -> float:
        return final * (1 + (self.start - 1) * scarcity)


@dataclass(frozen=True)
class GrowingHorizon:
    """A discount that begins at `start`. A long horizon too early is slow to learn, and teaches to stand still."""

    start: float

    def at(self, final: float, experience: int, scarcity: float) -> float:
        return min(max(1 - STEPS_A_STEP / max(experience, 1), self.start), final)


class Lesson(NamedTuple):
    """That a model has been shown how to act, by logs or by a guide.

    :param experience: when its own experience began
    :param careful: whether what it was shown seldom fails, so that it must not explore as if there were nothing to lose
    """

    experience: int
    careful: bool

    def deference(self, experience: int, h: float) -> float:
        """How closely the APG keeps to the actions in its data: 1 at first, then falling to 0."""
        share = 1 / (1 + (max(experience - self.experience, 0) * h / (CAREFUL_STEPS if self.careful else LESSON_STEPS)) ** 2)
        return share if share > FORGOTTEN else 0.0


type Schedule = HeadStart | GrowingHorizon
KINDS = {kind.__name__: kind for kind in (HeadStart, GrowingHorizon)}
