"""From observations as a plant gives them to checked batches of tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

type Observation = np.ndarray | dict[str, np.ndarray]
#: A batch of observations: a tensor for each field.
type Reading = list[Tensor]

#: With an observer, this key of a `Dict` observation is the age of the others, in steps.
AGE = "age"
LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Field:
    """An observation, or one key of a `Dict`.

    :param key: None for an observation that is no `Dict`
    :param shape: as the networks see it, so with an image's channels first
    :param classes: how many values each entry can take, if the field is categorical
    :param image: whether it holds 8-bit pixels, which may also come with their channels last
    """

    key: str | None
    shape: tuple[int, ...]
    dtype: str
    classes: tuple[int, ...] = ()
    image: bool = False

    @property
    def name(self) -> str:
        return "observation" if self.key is None else f"observation[{self.key!r}]"

    def pick(self, observation: Any) -> Any:
        if self.key is None:
            return observation
        if not isinstance(observation, Mapping) or self.key not in observation:
            raise ValueError(f"The observation must be a dict with the key {self.key!r}; got {observation!r}")
        return observation[self.key]


@dataclass(frozen=True)
class Sensor:
    """Reads the fields of an observation, and ignores any other keys."""

    fields: tuple[Field, ...]

    def read(self, observation: Any, skipped: str | None = None) -> tuple[Reading, bool]:
        """One observation or a batch as a checked batch on the CPU, and whether it came as a batch.

        :param skipped: a key that need not be there, and is read as zeros
        """
        if skipped:
            index = [field.key for field in self.fields].index(skipped)
            others, batched = Sensor(self.fields[:index] + self.fields[index + 1 :]).read(observation)
            return [*others[:index], torch.zeros(len(others[0]), *self.fields[index].shape), *others[index:]], batched
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError(
                "You have passed a tuple to the predict() function: Gymnasium's env.reset() returns (obs, info). "
                "Pass obs alone."
            )
        reading, batched = [], False
        for field in self.fields:
            array, rank = np.array(field.pick(observation)), len(field.shape)
            if field.image and array.ndim >= 3 and array.shape[-3:] != field.shape:
                array = np.moveaxis(array, -1, -3)
            if field.shape not in (array.shape, array.shape[1:]) or array.dtype.kind not in "fiub":
                raise ValueError(
                    f"Unexpected {field.name} shape {array.shape} of {array.dtype}: "
                    f"pass numbers of shape {field.shape}, or a batch of them"
                )
            batched |= array.ndim > rank
            array = array.reshape(-1, *field.shape)
            require_finite(field.name, array)
            reading.append(torch.from_numpy(array))
        if len(reading) > 1 and len({len(part) for part in reading}) > 1:
            raise ValueError(f"The observation's keys hold batches of different lengths: {[len(part) for part in reading]}")
        return reading, batched

    def tensors(self, observation: Any) -> Reading:
        """A batch that is known to be sound."""
        return [torch.as_tensor(field.pick(observation)) for field in self.fields]


def take(arrays: Any, index: Any) -> Any:
    """Index an array, or each array of a dict."""
    return {key: array[index] for key, array in arrays.items()} if isinstance(arrays, dict) else arrays[index]


def require_finite(name: str, values: np.ndarray, first_env: int = 0) -> None:
    """Refuse NaN, and whatever is infinite in float32, in an array with a row an environment."""
    if values.dtype.kind == "f" and not float(np.abs(values).max(initial=0)) <= LARGEST:
        row, *index = np.argwhere(~(np.abs(values, dtype=float) <= LARGEST))[0].tolist()
        place = f" at index {index}" if index else ""
        raise ValueError(
            f"The {name} of environment {first_env + row} is not finite: {values[row][tuple(index)]}{place}. "
            "It was not used or stored. Fix the environment, or replace such values in a wrapper."
        )
