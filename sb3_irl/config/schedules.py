"""Defaults that change with experience. A value that the user gives has no schedule."""

from dataclasses import dataclass

#: The default horizon grows by one step for so many steps of experience.
STEPS_A_STEP = 200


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


type Schedule = HeadStart | GrowingHorizon
KINDS = {kind.__name__: kind for kind in (HeadStart, GrowingHorizon)}
