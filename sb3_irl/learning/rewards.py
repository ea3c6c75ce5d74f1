"""Telling a rare reward from a glitch.

A reward far outside the usual range is believed if the plant gives a reason for it: it ends an episode, while endings
are still new, or its like has come several times in one place. Any other is replaced by the nearest usual reward.
"""

from typing import NamedTuple

import numpy as np

#: A reward is a suspect when it lies this many usual ranges outside the usual range.
FENCE = 3.0
#: Suspects are alike if they lie on the same side, and within this factor of each other.
ALIKE = 3.0
#: Like suspects are believed if glitches would fall so close together less often than this.
CHANCE = 1e-4
#: Endings are new until there have been this many.
NEW_ENDINGS = 10
MEMORY = 256


class Suspect(NamedTuple):
    reward: float
    #: The features before the step and after it, and the action.
    before: np.ndarray
    after: np.ndarray
    action: np.ndarray


class RewardScreen:
    """Remembers the rewards that were far out, and which of them it believes. All values are in the task's units."""

    def __init__(self) -> None:
        self.usual = self.fence = self.bounds = -np.inf, np.inf
        self.suspects: dict[bytes, Suspect] = {}
        self.believed: set[bytes] = set()
        self.endings = 0.0

    def set_usual(self, low: float, high: float, endings: float) -> None:
        """Take in the usual range, and how many episodes have terminated."""
        self.usual, self.endings = (low, high), endings
        self._set_bounds()

    def unknown(self, reward: np.ndarray, action: np.ndarray) -> dict[bytes, int]:
        """The rows of the suspects that have not been met before, under their keys."""
        rows = np.flatnonzero((reward < self.fence[0]) | (reward > self.fence[1]))
        keys = {reward[row].tobytes() + action[row].tobytes(): int(row) for row in rows}
        return {key: row for key, row in keys.items() if key not in self.suspects}

    def judge(
        self,
        rows: dict[bytes, int],
        reward: np.ndarray,
        terminated: np.ndarray,
        before: np.ndarray,
        after: np.ndarray,
        action: np.ndarray,
    ) -> None:
        """Decide about `rows` of a random batch, whose other rows show where the plant usually is."""
        self.suspects |= {
            key: Suspect(float(reward[row]), *(part[row].copy() for part in (before, after, action)))
            for key, row in rows.items()
        }
        everywhere, middle = np.concatenate([after, action], 1), sum(self.usual) / 2
        for key, row in rows.items():
            if terminated[row] and self.endings < NEW_ENDINGS:
                self.believed.add(key)
            elif key not in self.believed:
                size = reward[row] - middle
                alike = {
                    name: each for name, each in self.suspects.items() if 1 / ALIKE < (each.reward - middle) / size < ALIKE
                }
                if chance_of_meeting(list(alike.values()), everywhere) < CHANCE:
                    self.believed |= alike.keys()
        for key in list(self.suspects)[:-MEMORY]:
            del self.suspects[key]
            self.believed.discard(key)
        self._set_bounds()

    def clean(self, reward: np.ndarray) -> np.ndarray:
        return np.where((reward < self.bounds[0]) | (reward > self.bounds[1]), reward.clip(*self.usual), reward)

    def rare(self) -> np.ndarray:
        """The distinct rewards beyond the fence that count."""
        rewards = np.array([suspect.reward for suspect in self.suspects.values()])
        return rewards[((rewards < self.fence[0]) | (rewards > self.fence[1])) & (self.clean(rewards) == rewards)]

    def _set_bounds(self) -> None:
        low, high = self.usual
        width = high - low or (abs(low) if self.endings else 0.0)
        self.fence = low - FENCE * width, high + FENCE * width
        if not width and self.suspects:  # amid constant rewards, the suspects are all there is to go by
            width = float(np.quantile([abs(each.reward - low) for each in self.suspects.values()], 0.5, method="lower"))
        believed = [self.suspects[key].reward for key in self.believed]
        self.bounds = min([low - FENCE * width, *believed]), max([high + FENCE * width, *believed])


def chance_of_meeting(suspects: list[Suspect], everywhere: np.ndarray) -> float:
    """At most how likely random steps are to lie as close together as these do, in any one feature or action.

    Of n uniform points, all lie within a share u of the line with a chance under n·uⁿ⁻¹. A run of steps counts as one.
    """
    ends = {suspect.after.tobytes() for suspect in suspects if not np.array_equal(suspect.before, suspect.after)}
    places = np.array([np.concatenate([each.after, each.action]) for each in suspects if each.before.tobytes() not in ends])
    if len(places) < 2:
        return 1.0
    inside = ((everywhere >= places.min(0)) & (everywhere <= places.max(0))).sum(0)
    share = (inside.min() + 1) / (len(everywhere) + 1)
    return float(everywhere.shape[1] * len(places) * share ** (len(places) - 1))
