"""Learning on a tether to a controller that works."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sb3_irl.units.actuator import Actuator
from sb3_irl.units.sensor import Observation, take

#: The tether's least length, in latent actions.
SLACK = 0.06
#: The guide acts almost alone for so many reference steps, which shows where the plant usually is.
ALONE = 200
#: In a reference step: how the tether lengthens inside that envelope, and shortens outside it.
LENGTHENING, SHORTENING = 1.005, 0.98
#: In a reference step outside the envelope, the side that was passed gives way by this share of its width.
YIELDING = 0.003
#: It gives way this many times as fast where recent rewards have risen toward it, by at least this correlation.
HASTE, TELLING = 5.0, 0.5
#: The steps that are recent.
RECENT = 200


class Guides:
    """Asks a guide for its actions. It may have a memory, so each environment but the first has a copy of its own."""

    def __init__(self, actuator: Actuator) -> None:
        self.actuator = actuator
        self.copies: list[Callable[[Any], Any]] = []

    def advise(self, guide: Callable[[Any], Any], observation: Observation, starting: np.ndarray) -> Tensor:
        """The guide's latent actions, (B, m). One with a `reset` method is reset when an episode starts."""
        if len(self.copies) != len(starting) or self.copies[0] != guide:
            self.copies = [guide, *(deepcopy(guide) for _ in starting[1:])]
        actions, bounds = [], self.actuator.bounds
        for env, copy in enumerate(self.copies):
            if starting[env] and hasattr(copy, "reset"):
                copy.reset()
            action = copy(deepcopy(take(observation, env)))
            action = action[0] if isinstance(action, tuple) and len(action) == 2 and not np.isscalar(action[1]) else action
            with suppress(TypeError, ValueError):  # a PID often leaves saturation to the plant
                action = np.clip(np.reshape(action, self.actuator.size), *bounds) if np.isfinite(action).all() else action
            actions.append(self.actuator.applied("What the guide returns", action, 1))
        return torch.cat(actions)


class Tether:
    """Keeps actions near the guide's, and hands over to the guide outside the envelope of the features seen so far.

    The envelope gives way slowly, so the plant gets to new states only after learning has had time to judge the nearer ones.
    """

    def __init__(self) -> None:
        self.steps, self.slack = 0.0, SLACK
        self.low, self.high = np.array(np.inf), np.array(-np.inf)
        self.features: deque[np.ndarray] = deque(maxlen=RECENT)
        self.rewards: deque[np.ndarray] = deque(maxlen=RECENT)

    def note(self, features: np.ndarray, rewards: np.ndarray) -> None:
        """Take in what steps led to, and what they earned."""
        self.features.extend(features)
        self.rewards.extend(rewards[:, None])

    def _trend(self) -> np.ndarray:
        """For each feature: 1 if rewards rise with it, −1 if they fall, and else 0."""
        features, rewards = (np.array(part, float) - np.mean(part, 0, float) for part in (self.features, self.rewards))
        covariance = (features * rewards).mean(0)
        return np.sign(covariance) * (np.abs(covariance) > TELLING * features.std(0) * rewards.std())

    def length(self, features: np.ndarray, starting: np.ndarray, h: float) -> np.ndarray | None:
        """How far each action may be from the guide's, (B, 1); None while the guide acts alone."""
        self.steps += h * len(features)
        # No action of ours has led to an episode's first state.
        if len(given := features if self.steps <= ALONE else features[starting]):
            self.low, self.high = np.minimum(self.low, given.min(0)), np.maximum(self.high, given.max(0))
        if self.steps <= ALONE:
            return None
        below, above, step = features < self.low, features > self.high, YIELDING * h * (self.high - self.low)
        inside = ~(below | above).any(1, keepdims=True)
        if not inside.all():
            trend = self._trend() if self.rewards else 0
            down, up = (step * np.where(trend == sign, HASTE, 1) * side.sum(0) for sign, side in ((-1, below), (1, above)))
            self.low = np.where(step > 0, self.low - down, np.minimum(self.low, features.min(0)))
            self.high = np.where(step > 0, self.high + up, np.maximum(self.high, features.max(0)))
        self.slack = np.clip(self.slack * np.where(inside, LENGTHENING, SHORTENING).prod() ** h, SLACK, 2.0)
        return inside * self.slack
