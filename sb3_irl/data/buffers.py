"""Making a replay buffer, ending its episodes, and fitting a saved one to a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_irl.config.options import Options
from sb3_irl.data.replay import is_sequential
from sb3_irl.paper.replay import BernoulliReplayBuffer
from sb3_irl.units.sensor import take

ARRAYS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"
#: Transitions are copied so many at a time, which bounds the memory that it takes.
BLOCK = 4_096
#: Some rows of each array, their places, and the buffer's `pos` and `full`.
type Rows = tuple[list[Any], np.ndarray, int, bool]


def make(
    options: Options,
    size: int,
    space: spaces.Space,
    kind: type[ReplayBuffer] | None,
    arguments: Mapping[str, Any],
    env: VecEnv | None,
    device: torch.device,
) -> ReplayBuffer:
    """A buffer that holds latent actions, which the space of a `Discrete(2)` plant would round."""
    kind = kind or (DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer)
    if options.storage == "bernoulli":
        if kind is not ReplayBuffer or arguments["optimize_memory_usage"]:
            raise ValueError(
                "storage='bernoulli' takes no Dict observations, replay_buffer_class or optimize_memory_usage. "
                "Pass storage='uniform'."
            )
        kind = BernoulliReplayBuffer
    if issubclass(kind, HerReplayBuffer):
        arguments = {**arguments, "env": env}  # needed only to sample, so a model loads without one
    return kind(size, space, spaces.Box(-1, 1, (options.task.n_actions,)), device=device, **arguments)


def plain(size: int, space: spaces.Space, n_actions: int) -> ReplayBuffer:
    kind = DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer
    return kind(size, space, spaces.Box(-1, 1, (n_actions,)), "cpu")


def attach(buffer: ReplayBuffer, env: VecEnv | None) -> None:
    """HER asks the environment for its rewards."""
    if isinstance(buffer, HerReplayBuffer):
        buffer.env = env


def fits(buffer: ReplayBuffer, options: Options, n_envs: int) -> bool:
    """Whether a model can add to `buffer` as it is."""
    if isinstance(buffer, BernoulliReplayBuffer):
        return options.storage == "bernoulli"
    return options.storage == "uniform" and buffer.n_envs == n_envs


def adopt_arguments(given: dict[str, Any], arguments: Mapping[str, Any]) -> None:
    """`n_steps` and `gamma` among a buffer's arguments are Stable-Baselines3's other way to give those options."""
    for name in {"n_steps", "gamma"} & arguments.keys():
        if given[name] not in (None, arguments[name]):
            raise ValueError(f"{name}={given[name]!r} disagrees with {arguments[name]!r} in replay_buffer_kwargs. Give one.")
        given[name] = arguments[name]


def uncut(buffer: ReplayBuffer) -> None:
    """Clear an old mark of `cut` from the row that is written next. A buffer that ignores time limits would keep it."""
    if is_sequential(buffer):
        buffer.timeouts[buffer.pos] = 0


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
    count = len(oldest_first) * source.n_envs
    length = -(-count // target.n_envs)
    envs, ranks = np.divmod(np.resize(np.arange(count), (target.n_envs, length)).T, len(oldest_first))
    rows = oldest_first[ranks]
    ends = source.dones[rows, envs] > 0
    breaks = np.isin(rows, oldest_first[-1:]) | (np.arange(length) == length - 1)[:, None]
    dones, truncated = ends | breaks, np.where(ends, source.timeouts[rows, envs] > 0, breaks)

    def stored(steps: int | slice) -> list[Any]:
        """The observations, next observations, actions and rewards."""
        return [take(getattr(source, name), (rows[steps], envs[steps])) for name in ARRAYS[:4]]

    if is_sequential(target):
        size = min(max(BLOCK // target.n_envs, 1), target.buffer_size)
        for start in range(0, length, size):
            steps = slice(start, start + size)
            parts = [*stored(steps), dones[steps], truncated[steps] & target.handle_timeout_termination]
            places = target.pos + np.arange(len(dones[steps]))
            laps, pos = divmod(int(places[-1]) + 1, target.buffer_size)
            write(target, (parts, places % target.buffer_size, pos, target.full or laps > 0))
        return
    for step in range(length):  # any other buffer has rules of its own, in `add`
        infos: Any = source.infos[rows[step], envs[step]] if isinstance(source, HerReplayBuffer) else [{}] * target.n_envs
        infos = [{**info, "TimeLimit.truncated": flag} for info, flag in zip(infos, truncated[step], strict=True)]
        before, after, actions, rewards = stored(step)
        target.add(before, after, actions, rewards, dones[step], infos)


def rows(buffer: ReplayBuffer, count: int) -> Rows:
    """The newest `count` rows of a sequential buffer."""
    index = np.arange(buffer.pos - count, buffer.pos) % buffer.buffer_size
    return [take(getattr(buffer, name), index) for name in ARRAYS], index, buffer.pos, buffer.full


def write(buffer: ReplayBuffer, rows: Rows) -> None:
    """Put `rows` in the same places of a like buffer."""
    parts, index, buffer.pos, buffer.full = rows
    for name, part in zip(ARRAYS, parts, strict=True):
        for key, values in part.items() if isinstance(part, dict) else [(None, part)]:
            (getattr(buffer, name) if key is None else getattr(buffer, name)[key])[index] = values
