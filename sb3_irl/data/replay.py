"""Stable-Baselines3's replay buffers as sources of windows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_irl.learning.windows import Windows
from sb3_irl.paper.replay import BernoulliReplayBuffer
from sb3_irl.units.sensor import take

#: A recent draw picks the newest step this many times as often as an even one would, and the oldest about half as often.
RECENCY = 6


def _works_as(buffer: ReplayBuffer, *kinds: type[ReplayBuffer]) -> bool:
    """Whether `buffer` stores and samples as one of `kinds` does, so that its arrays may be read in place of `sample`."""
    methods = "add", "sample", "_get_samples"
    alike = any(all(getattr(type(buffer), name) is getattr(kind, name) for name in methods) for kind in kinds)
    return alike and not buffer.optimize_memory_usage and vars(buffer).keys().isdisjoint(methods)


def is_sequential(buffer: ReplayBuffer) -> bool:
    """Whether successive rows hold successive steps, with no rule of the buffer's own to respect."""
    return _works_as(buffer, ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)


def can_sample(buffer: ReplayBuffer) -> bool:
    if isinstance(buffer, HerReplayBuffer):
        return bool(buffer.ep_length[: buffer.size()].any())  # it needs a finished episode
    return buffer.size() > 0


@contextmanager
def swapped(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute another value for a while."""
    original = getattr(owner, name)
    try:
        setattr(owner, name, value)
        yield
    finally:
        setattr(owner, name, original)


@dataclass(frozen=True)
class Replay:
    """A `Source`: windows of up to `n_steps` from a sequential buffer, and of one step from any other."""

    buffer: ReplayBuffer
    normalizer: VecNormalize | None = None

    def __len__(self) -> int:
        return self.buffer.size() * self.buffer.n_envs

    def sample(self, size: int, n_steps: int, gamma: float, lead: int = 0, recent: bool = False) -> Windows:
        buffer, sequential = self.buffer, is_sequential(self.buffer)
        if sequential or _works_as(buffer, BernoulliReplayBuffer):
            rows, envs = np.divmod(np.random.randint(len(self), size=size), buffer.n_envs)
            if recent and sequential:
                share = np.random.random(size)
                age = buffer.size() * share * (1 + (RECENCY - 1) * share) / RECENCY
                rows = (buffer.pos - 1 - age.astype(int)) % buffer.buffer_size
            if lead:
                steps = self._stops((rows - 1 - np.arange(lead)[:, None]) % buffer.buffer_size, envs)
                steps = np.minimum((steps.cumsum(0) == 0).sum(0), lead if buffer.full else rows)
                return self._gather((rows - steps) % buffer.buffer_size, envs, lead + n_steps, gamma)._replace(lead=steps)
            return self._gather(rows, envs, n_steps if sequential else 1, gamma)
        if getattr(buffer, "n_steps", 1) == 1:
            return self._ask(size, gamma)
        if np.random.random() < 0.5:  # its rows are jumps of several steps, which teach the ESE nothing
            return self._ask(size, gamma)._replace(model_weight=np.zeros(size))
        with swapped(buffer, "n_steps", 1):
            return self._ask(size, gamma)

    def latest(self, size: int) -> Windows | None:
        buffer = self.buffer
        if buffer.size() < 2 or not (is_sequential(buffer) or _works_as(buffer, HerReplayBuffer, BernoulliReplayBuffer)):
            return None
        rows = np.arange(buffer.pos - min(buffer.size(), size), buffer.pos) % buffer.buffer_size
        return self._gather(rows, np.zeros_like(rows), 1, 1.0)

    def _stops(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """Whether the rows after these belong to other paths."""
        return (self.buffer.dones[rows, envs] > 0) | (rows == (self.buffer.pos - 1) % self.buffer.buffer_size)

    def _gather(self, rows: np.ndarray, envs: np.ndarray, n_steps: int, gamma: float) -> Windows:
        """The windows that start at `rows`. Each stops at the end of its episode, or at the newest row."""
        buffer, capacity = self.buffer, self.buffer.buffer_size

        def observe(steps: np.ndarray) -> Any:
            later = take(buffer.next_observations, ((rows + steps - 1) % capacity, envs)) if steps.any() else None
            first = take(buffer.observations, (rows + 0 * steps, envs)) if not steps.all() else None
            return buffer._normalize_obs(_merge(steps, first, later), self.normalizer)

        steps = (rows + np.arange(n_steps)[:, None]) % capacity
        dones, stops = buffer.dones[steps, envs], self._stops(steps, envs)
        weight = buffer.weights[rows, envs] if isinstance(buffer, BernoulliReplayBuffer) else np.ones(len(rows))
        return Windows(
            observe=observe,
            action=buffer.actions[steps, envs],
            reward=buffer._normalize_reward(buffer.rewards[steps, envs], self.normalizer),
            discount=np.full(steps.shape, gamma),
            terminated=dones * (1 - buffer.timeouts[steps, envs]),
            mask=stops.cumsum(0) == stops,
            weight=weight,
            model_weight=weight,
        )

    def _ask(self, size: int, gamma: float) -> Windows:
        """What the buffer's own `sample` gives, shuffled: HER's real rows come first, and one draw serves several updates."""
        data = self.buffer.sample(size, self.normalizer)
        order = np.random.permutation(len(data.actions))

        def array(part: Any) -> Any:
            return (
                {key: array(each) for key, each in part.items()} if isinstance(part, dict) else part.numpy(force=True)[order]
            )

        first, later = array(data.observations), array(data.next_observations)
        done, weight, own = array(data.dones).reshape(1, -1), np.ones(len(order)), getattr(data, "discounts", None)
        return Windows(
            observe=lambda steps: _merge(steps, *(take(part, np.arange(len(order)) + 0 * steps) for part in (first, later))),
            action=array(data.actions)[None],
            reward=array(data.rewards).reshape(1, -1),
            discount=np.full(done.shape, gamma) if own is None else array(own).reshape(1, -1),
            terminated=done,
            mask=np.ones(done.shape, bool),
            weight=weight,
            # Saving memory overwrites an episode's last observation with the next episode's first.
            model_weight=1 - done[0] if self.buffer.optimize_memory_usage else weight,
        )


def _merge(steps: np.ndarray, first: Any, later: Any) -> Any:
    """`first` where `steps` is 0, and `later` elsewhere."""
    if steps.all() or not steps.any():
        return later if steps.any() else first
    if isinstance(first, dict):
        return {key: _merge(steps, first[key], later[key]) for key in first}
    return np.where(steps.reshape(steps.shape + (1,) * (first.ndim - steps.ndim)), later, first)
