"""From readings that are late, lost or out of order to the state in which the next action will take effect."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sb3_irl.core.dynamics import CHANGE_LIMIT, StateEstimator
from sb3_irl.core.observer import settle

#: The parts of a controller's memory other than its actions, each (B, size) and zero when an episode starts.
type Parts = dict[str, Tensor]

#: The ESE's forecast is fitted to the plant by recursive least squares. Its own opinion counts as so many typical
#: changes, and the fit rests on at most so many.
PRIOR, EVIDENCE = 0.3, 30.0
#: The fit may scale a forecast change by 1 plus this much.
MISFIT = -0.6, 1.0
#: The error of a forecast of less than so many typical changes is mostly bias, and says little about scale.
SLIGHT = 0.5


@dataclass(frozen=True)
class Senses:
    """Keeps a belief about the plant as it was at its newest reading, and rolls that through the actions sent since.

    :param h: the control step
    :param delay: how many sent actions have yet to act on a reading of age 0
    :param filters: whether the ESE is an observer
    :param adapts: whether forecasts are scaled to fit their recent errors
    """

    h: float
    delay: int
    max_age: int
    filters: bool
    adapts: bool

    def sizes(self, n_readings: int, n_states: int) -> dict[str, int]:
        sizes = {"belief": n_states, "age": 1, "trust": 1} | ({"reading": n_readings} if self.filters else {})
        return sizes | ({"misfit": n_states, "evidence": n_states} if self.adapts else {})

    def perceive(
        self, estimator: StateEstimator, reading: Tensor, age: Tensor | None, sent: list[Tensor], parts: Parts
    ) -> tuple[Tensor, Tensor | None]:
        """The present state, and which rows have a reading young enough to act on; None if all. Updates `parts`.

        :param age: (B, 1), negative where there is no reading; None if every reading is new and of age 0
        """
        belief, gap, trust, delay = parts["belief"], parts["age"], parts["trust"], self.delay
        scale = estimator.changes.scale[:-1]
        scale = torch.addcmul(scale, scale, parts["misfit"]) if self.adapts else scale

        def catch_up(state: Tensor, start: Tensor, stop: Tensor | float, oldest: int) -> Tensor:
            """From `start` steps of age to `stop`. A graph takes every step, and masks those that it does not need."""
            for each in range(oldest, 0, -1):
                due = (start >= each) & (stop < each)
                if torch.compiler.is_exporting() or due.any():
                    state = torch.where(due, estimator.roll(state, [sent[-delay - each]], self.h, scale), state)
            return state

        trust = trust * (gap <= self.max_age + 1)
        if age is None and not self.max_age:
            prior = estimator.roll(belief, [sent[-delay - 1]], self.h, scale)
            parts |= self._take_in(estimator, prior, reading, trust, gap, parts) | {"age": torch.ones_like(gap)}
            state, live = parts["belief"], None
        else:
            age = torch.zeros_like(gap) if age is None else age
            fresh = (age >= 0) & (age <= self.max_age) & ((age < gap) | (trust == 0))
            age = torch.where(fresh, age, gap)
            taken = self._take_in(estimator, catch_up(belief, gap, age, self.max_age + 1), reading, trust, gap - age, parts)
            parts |= {name: torch.where(fresh, part, parts[name]) for name, part in taken.items()}
            parts["age"] = (age + 1).clamp(max=self.max_age + 2)
            state = catch_up(parts["belief"], age, 0.0, self.max_age)
            live = (parts["trust"] > 0) & (age <= self.max_age)
        return (estimator.roll(state, sent[-delay:], self.h, scale) if delay else state), live

    def _take_in(
        self, estimator: StateEstimator, prior: Tensor, reading: Tensor, trust: Tensor, steps: Tensor, parts: Parts
    ) -> Parts:
        """The parts that a new reading changes, given its forecast `prior` over so many `steps`."""
        belief = estimator.correct(prior, reading, parts.get("reading", reading), trust, steps * (self.h / estimator.h))
        taken = {"belief": belief, "trust": settle(trust)} | ({"reading": reading} if self.filters else {})
        if self.adapts:
            gain = estimator.changes.gain[:-1] * (trust > 0)
            change = (prior - parts["belief"]) * gain / (1 + parts["misfit"])
            error = ((reading - prior) * gain).clamp(-CHANGE_LIMIT, CHANGE_LIMIT)
            size, unexplained = change.square(), error.square().sum(1, keepdim=True)
            # What the fit fails to explain, such as a contact, counts as evidence that the scale is not at fault.
            heeded = change * size / (size + SLIGHT**2)
            evidence = torch.addcmul(parts["evidence"] + unexplained, heeded, change)
            pull = error * heeded - unexplained * parts["misfit"]
            taken["misfit"] = torch.addcdiv(parts["misfit"], pull, evidence + PRIOR).clamp(*MISFIT)
            taken["evidence"] = evidence.clamp(max=EVIDENCE)
        return taken
