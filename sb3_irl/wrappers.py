"""Make a simulated plant late. Both wrappers work from a zoo config's `env_wrapper`."""

from collections import deque
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym

from sb3_irl.adapters.spaces import actions_of
from sb3_irl.config.checks import whole

type Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class ActionDelay(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Each action takes effect `delay` steps after it is sent. Until then, the action nearest to zero does."""

    def __init__(self, env: gym.Env, delay: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, delay=delay)
        gym.Wrapper.__init__(self, env)
        self.delay = whole("delay", delay)
        actions = actions_of(env.action_space)
        self._rest = actions.rest().astype(actions.dtype).reshape(actions.shape)[()]
        self._queue: deque[Any] = deque()

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._queue = deque(self._rest.copy() for _ in range(self.delay))
        return super().reset(**kwargs)

    def step(self, action: Any) -> Step:
        self._queue.append(deepcopy(action))
        return super().step(self._queue.popleft())


class ObservationDelay(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Each observation arrives `delay` steps late, together with its reward, its ending and its info.

    The first observation is repeated, without reward, until the next arrives. An episode lasts `delay` steps longer.
    """

    def __init__(self, env: gym.Env, delay: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, delay=delay)
        gym.Wrapper.__init__(self, env)
        self.delay = whole("delay", delay)
        self._queue: deque[Step] = deque()

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(**kwargs)
        self._queue = deque((deepcopy(observation), 0.0, False, False, {}) for _ in range(self.delay))
        return observation, info

    def step(self, action: Any) -> Step:
        if not (self._queue and any(self._queue[-1][2:4])):  # an ended plant is not stepped again
            self._queue.append(deepcopy(super().step(action)))
        return self._queue.popleft()
