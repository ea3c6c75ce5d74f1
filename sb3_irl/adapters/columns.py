"""The places in an observation that the user names, as columns of the features."""

import math
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from sb3_irl.config.checks import Bounds, whole
from sb3_irl.config.options import LONGEST_DELAY
from sb3_irl.units.sensor import AGE, Field


def oldest_age(space: spaces.Space) -> int | None:
    """The highest age that an observation can state, or None if it states none."""
    if not isinstance(space, spaces.Dict) or AGE not in space.spaces:
        return None
    age = space[AGE]
    if len(space) > 1 and isinstance(age, spaces.Discrete) and age.start == 0:
        return whole(f"The highest {AGE!r}", age.n - 1, 0, LONGEST_DELAY)
    if len(space) > 1 and isinstance(age, spaces.Box) and age.low.size == 1 and age.low.item() >= 0:
        return whole(f"The highest {AGE!r}", age.high.item(), 0, LONGEST_DELAY)
    raise ValueError(f"With observer=True the key {AGE!r} is the other keys' age in steps, such as Discrete(9); got {age}")


class Columns:
    """Where each number of an observation lies among flat features."""

    def __init__(self, fields: tuple[Field, ...], aged: bool) -> None:
        self.numbers: dict[str | None, range] = {}
        self.size = 0
        for field in fields:
            width = 0 if aged and field.key == AGE else sum(field.classes) or math.prod(field.shape)
            if width and not field.classes:
                self.numbers[field.key] = range(self.size, self.size + width)
            self.size += width

    def tracked(self, track: Mapping[int | str, int | str], n_actions: int) -> tuple[tuple[int, int], ...]:
        """Pairs of columns, measured and set point."""
        pairs: list[tuple[int, int]] = []
        for places in track.items():
            measured, wanted = map(self._place, places)
            if len(measured) != len(wanted):
                raise ValueError(
                    f"track pairs {places[0]!r} and {places[1]!r}, which hold {len(measured)} and {len(wanted)} numbers"
                )
            pairs += zip(measured, wanted, strict=True)
        firsts, seconds = (set(side) for side in zip(*pairs, strict=True))
        if firsts & seconds or len(firsts) < len(pairs):
            raise ValueError(f"track={track} must name each measured value once, and none as a set point")
        if len(pairs) > n_actions:
            raise ValueError(f"track={track} asks for {len(pairs)} set points, and {n_actions} actions can hold only as many")
        return tuple(pairs)

    def box(self, constraints: Bounds | Mapping[str, Bounds]) -> Bounds:
        """Each column's lowest and highest value."""
        sides = np.array([[-np.inf], [np.inf]]).repeat(self.size, 1)
        for key, bounds in constraints.items() if isinstance(constraints, Mapping) else [(None, constraints)]:
            columns = self._field("constraints", key)
            if len(bounds[0]) != len(columns):
                raise ValueError(
                    f"constraints has {len(bounds[0])} bounds for the {len(columns)} numbers of {key or 'the observation'}"
                )
            sides[:, columns] = bounds
        if not np.isfinite(sides).any():
            raise ValueError("constraints has no finite bound. Give one, or leave it out.")
        return tuple(sides[0].tolist()), tuple(sides[1].tolist())

    def _place(self, place: int | str) -> range:
        if None not in self.numbers:
            return self._field("track", str(place))
        if isinstance(place, str) or not -self.size <= place < self.size:
            raise ValueError(f"track names {place!r}, and the observation has the indices 0 to {self.size - 1}")
        return range(place % self.size, place % self.size + 1)

    def _field(self, name: str, key: str | None) -> range:
        if key not in self.numbers:
            keys = f"its Boxes have the keys {list(self.numbers)}" if None not in self.numbers else "it is no Dict"
            raise ValueError(f"{name} names {'no key' if key is None else repr(key)} of the observation, and {keys}")
        return self.numbers[key]
