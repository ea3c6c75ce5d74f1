"""Logged episodes, checked and laid out as a replay buffer."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_irl.units.actuator import Actuator
from sb3_irl.units.sensor import LARGEST, Field

#: An action may pass its bounds by this share of half the range, as rounding does.
ROUNDING = 1e-5


class Episode(NamedTuple):
    """T steps in a buffer's terms: T + 1 observations under each field's key, and the latent actions that took effect."""

    observations: dict[str | None, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


def read(episodes: Iterable[Any], fields: tuple[Field, ...], actuator: Actuator, delay: int, room: int) -> list[Episode]:
    """Episodes with Minari's fields, as attributes or as keys. They may hold at most `room` steps."""
    if isinstance(episodes, Mapping | str | bytes) or not isinstance(episodes, Iterable):
        raise ValueError(f"episodes must be a Minari dataset or a list of episodes; got a {type(episodes).__name__}")
    checked = []
    for index, episode in enumerate(episodes):
        try:
            checked.append(_episode(episode, fields, actuator, delay))
        except ValueError as error:
            raise ValueError(f"Episode {index}: {error}. Nothing was learned or stored.") from None
        if (room := room - len(checked[-1].rewards)) < 0:
            raise ValueError(f"From episode {index} on, these logs do not fit in the replay buffer. Raise buffer_size.")
    if not checked:
        raise ValueError("episodes is empty")
    return checked


def _episode(episode: Any, fields: tuple[Field, ...], actuator: Actuator, delay: int) -> Episode:
    def part(name: str) -> Any:
        value = episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None)
        if value is None:
            raise ValueError(f"it has no {name}")
        return value

    rewards = _array("rewards", part("rewards"), None, ())
    length, observations = len(rewards), {}
    for field in fields:
        name, values = field.name.replace("observation", "observations", 1), part("observations")
        if field.key is not None and not (isinstance(values, Mapping) and field.key in values):
            raise ValueError(f"its observations must be a dict with the key {field.key!r}")
        observations[field.key] = values = _array(name, field.pick(values), length + 1, field.shape, field.image)
        if field.classes:
            _require(
                name,
                values,
                ((values >= 0) & (values % 1 == 0)).reshape(length + 1, -1) & (values.reshape(length + 1, -1) < field.classes),
                "no value of its space",
            )
    sent = _array("actions", part("actions"), length, actuator.actions.shape)
    actions = actuator.actions.scale(sent)
    _require("actions", sent, np.abs(actions) <= 1 + ROUNDING, f"outside {actuator.actions.low} to {actuator.actions.high}")
    endings = {name: _array(name, part(name), length, ()) for name in ("terminations", "truncations")}
    for name, flags in endings.items():
        _require(
            name,
            flags,
            (flags == 0) | ((flags == 1) & (np.arange(length) == length - 1)),
            "but only an episode's last step may end it",
        )
    actions = np.concatenate([np.tile(actuator.rest().numpy(force=True), (delay, 1)), actions.clip(-1, 1)])[:length]
    return Episode(observations, actions, rewards, bool(endings["terminations"][-1]))


def _array(name: str, value: Any, length: int | None, shape: tuple[int, ...], image: bool = False) -> np.ndarray:
    """`value` as finite numbers, (length, *shape). Axes of size 1 may be missing or added."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"its {name} are ragged: the steps differ in shape") from None
    if array.dtype.kind not in "fiub" or not array.ndim or not len(array):
        raise ValueError(f"its {name} must be numbers, for one step at least; got {array.dtype} of shape {array.shape}")
    if image and array.ndim == 4 and array.shape[1:] != shape:
        array = np.moveaxis(array, -1, 1)
    wanted = length or len(array), *shape
    if len(array) != wanted[0] or [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(f"its {name} have shape {array.shape}, where the spaces and the rewards call for {wanted}")
    if array.dtype.kind == "f":
        _require(name, array, np.abs(array) <= LARGEST, "not finite")
    return array.reshape(wanted)


def _require(name: str, values: np.ndarray, sound: np.ndarray, fault: str) -> None:
    for step in np.flatnonzero(~sound.reshape(len(values), -1).all(1))[:1]:
        raise ValueError(f"its {name} hold {values[step]} at step {step}, {fault}")


def fill(buffer: ReplayBuffer, episodes: list[Episode]) -> None:
    """Lay `episodes` out in an empty buffer of their total length, for one environment."""
    for key in episodes[0].observations:
        for arrays, steps in (buffer.observations, slice(-1)), (buffer.next_observations, slice(1, None)):
            array = arrays if key is None else arrays[key]
            array[:] = np.concatenate([episode.observations[key][steps] for episode in episodes]).reshape(array.shape)
    buffer.actions[:, 0] = np.concatenate([episode.actions for episode in episodes])
    buffer.rewards[:, 0] = np.concatenate([episode.rewards for episode in episodes])
    ends = np.cumsum([len(episode.rewards) for episode in episodes]) - 1
    buffer.dones[ends, 0], buffer.timeouts[ends, 0] = 1, [not episode.terminated for episode in episodes]
    buffer.full = True
