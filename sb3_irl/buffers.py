"""Replay on SB3's own buffers: n-step paths that keep their last action, and the paper's Bernoulli storage."""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

#: The chances of keeping the worst and the best reward, from the paper.
KEEP = (0.3, 0.9)


class Paths(NamedTuple):
    """Arrays or tensors that become a `Batch`. An observation that is another field's is the same object."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: Any
    path_reward: Any
    path_discount: Any
    last_observation: Any
    last_action: Any
    cue: Any
    weight: Any


class BernoulliReplayBuffer(ReplayBuffer):
    """Keeps each transition with a chance that rises with its reward, and weights it by the inverse."""

    def __init__(self, *args: Any, n_envs: int = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)  # one column, since environments keep different steps
        self.weights = np.ones_like(self.rewards)
        self.reward_range = [np.inf, -np.inf]

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        low, high = self.reward_range = [min(self.reward_range[0], *reward), max(self.reward_range[1], *reward)]
        chances = np.interp(reward, (low, high), KEEP)
        for env in np.flatnonzero(np.random.random(len(chances)) < chances):
            self.weights[self.pos] = np.mean(KEEP) / chances[env]
            row = slice(env, env + 1)
            super().add(obs[row], next_obs[row], action[row], reward[row], done[row], infos[row])


def is_sequential(buffer: ReplayBuffer) -> bool:
    """Whether successive rows hold successive steps, with no sampling rule of the buffer's own to respect."""
    stock = type(buffer) in (ReplayBuffer, DictReplayBuffer) or isinstance(buffer, NStepReplayBuffer)
    return stock and not buffer.optimize_memory_usage


def is_thinned(buffer: ReplayBuffer) -> bool:
    return isinstance(buffer, BernoulliReplayBuffer)


def can_sample(buffer: ReplayBuffer) -> bool:
    if isinstance(buffer, HerReplayBuffer):
        return bool(buffer.ep_length[: buffer.size()].any())  # it needs a finished episode
    return buffer.size() > 0


def take(arrays: Any, index: Any) -> Any:
    """Index an array, or each array of a dict."""
    return {key: array[index] for key, array in arrays.items()} if isinstance(arrays, dict) else arrays[index]


def sample(buffer: ReplayBuffer, size: int, n_steps: int, gamma: float, lagged: bool, env: VecNormalize | None) -> Paths:
    """Draw `size` paths: of up to `n_steps` from a sequential buffer, and of one step from any other."""
    if is_sequential(buffer) or is_thinned(buffer):
        rows, envs = np.divmod(np.random.randint(buffer.size() * buffer.n_envs, size=size), buffer.n_envs)
        return gather(buffer, rows, envs, n_steps if is_sequential(buffer) else 1, gamma, lagged, env)
    data = buffer.sample(size, env)
    first, last, reward, done = data.observations, data.next_observations, data.rewards.flatten(), data.dones.flatten()
    cue, discount = first if lagged else last, gamma * (1 - done)
    return Paths(first, data.actions, reward, last, done, reward, discount, last, data.actions, cue, np.ones(len(done)))


def gather(
    buffer: ReplayBuffer,
    rows: np.ndarray,
    envs: np.ndarray,
    n_steps: int,
    gamma: float,
    lagged: bool,
    env: VecNormalize | None,
) -> Paths:
    """The paths that start at `rows`. Each stops at the end of its episode, or at the newest row."""

    def observe(arrays: Any, at: np.ndarray) -> Any:
        return buffer._normalize_obs(take(arrays, (at, envs)), env)

    def terminated(at: np.ndarray) -> np.ndarray:
        return buffer.dones[at, envs] * (1 - buffer.timeouts[at, envs])

    steps = (rows + np.arange(n_steps)[:, None]) % buffer.buffer_size
    stops = (buffer.dones[steps, envs] > 0) | (steps == (buffer.pos - 1) % buffer.buffer_size)
    stops[-1] = True
    extra = stops.argmax(0)
    ends, offsets = (rows + extra) % buffer.buffer_size, np.arange(n_steps)[:, None]
    rewards = buffer._normalize_reward(buffer.rewards[steps, envs], env)
    first, second = observe(buffer.observations, rows), observe(buffer.next_observations, rows)
    last = second if n_steps == 1 else observe(buffer.next_observations, ends)
    return Paths(
        observation=first,
        action=buffer.actions[rows, envs],
        reward=rewards[0],
        next_observation=second,
        terminated=terminated(rows),
        path_reward=(rewards * gamma**offsets * (offsets <= extra)).sum(0),
        path_discount=gamma ** (extra + 1) * (1 - terminated(ends)),
        last_observation=last,
        last_action=buffer.actions[ends, envs],
        cue=last if not lagged else first if n_steps == 1 else observe(buffer.observations, ends),
        weight=buffer.weights[rows, envs] if isinstance(buffer, BernoulliReplayBuffer) else np.ones(len(rows)),
    )


def cut(buffer: ReplayBuffer) -> None:
    """Mark the newest steps as truncated, so that no path runs on into an unrelated episode."""
    if isinstance(buffer, HerReplayBuffer):
        for env in np.flatnonzero(buffer._current_ep_start != buffer.pos):
            buffer._compute_episode_length(int(env))
    elif is_sequential(buffer) and buffer.size():
        unfinished = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, unfinished] = buffer.timeouts[buffer.pos - 1, unfinished] = 1


def refill(target: ReplayBuffer, source: ReplayBuffer) -> None:
    """Add `source`'s transitions, in order, to a buffer for another number of environments."""
    if source.optimize_memory_usage:
        raise ValueError(f"A buffer with optimize_memory_usage loads only on its own {source.n_envs} environments")
    oldest_first = (np.arange(source.size()) + source.pos * source.full) % source.buffer_size
    rows, envs = np.tile(oldest_first, source.n_envs), np.arange(source.n_envs).repeat(len(oldest_first))
    length = -(-len(rows) // target.n_envs)
    for step, picks in enumerate(np.resize(np.arange(len(rows)), (target.n_envs, length)).T):
        index = rows[picks], envs[picks]
        done = source.dones[index] > 0
        truncated = np.where(done, source.timeouts[index] > 0, (index[0] == oldest_first[-1]) | (step == length - 1))
        infos: Any = source.infos[index] if isinstance(source, HerReplayBuffer) else [{}] * len(picks)
        infos = [{**info, "TimeLimit.truncated": flag} for info, flag in zip(infos, truncated, strict=True)]
        observations = take(source.observations, index), take(source.next_observations, index)
        target.add(*observations, source.actions[index], source.rewards[index], done | truncated, infos)
