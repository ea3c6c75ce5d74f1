"""Learning on a tether to a controller that works."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sb3_irl.units.actuator import Actuator
from sb3_irl.units.sensor import Observation, take

#: The tether's first length in latent actions, and the reference steps in which it grows by as much again.
SLACK, GROWTH = 0.05, 150
#: The tether tightens from the first number of deviations from the usual state, and has no slack from the second.
FAMILIAR, STRANGE = 2.0, 3.0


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


def tether(wish: Tensor, advice: Tensor, noise: Tensor, state: Tensor | None, steps: float) -> Tensor:
    """`wish`, within a distance of `advice` that grows with the `steps` taken, and shrinks where the `state` is strange.

    :param state: None before the first update, when the wish means nothing
    """
    if state is None:
        return advice + SLACK * noise.clamp(-1, 1)
    strangeness = (state.abs().amax(1, keepdim=True) - FAMILIAR) / (STRANGE - FAMILIAR)
    slack = min(SLACK * (1 + steps / GROWTH), 2.0) * (1 - strangeness).clamp(0, 1)
    return wish.clamp(advice - slack, advice + slack)
