"""Stable-Baselines3's files: named as SAC names them, written whole, and read without another Python's bytecode."""

import base64
import io
import json
import os
import pickle
import platform
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_zip_file
from torch import nn

from sb3_irl.adapters.migration import FORMAT_VERSION, BufferUnpickler, history_of
from sb3_irl.deploy.step import Stats
from sb3_irl.files import atomic_file, require_readable

type File = str | os.PathLike[str] | io.BufferedIOBase

#: Saved attributes without which a model cannot even act.
VITAL = "policy_class", "policy_kwargs", "observation_space", "action_space"
#: What stands in for the others that `learn` needs, until the user gives them again.
STAND_INS: dict[str, Any] = {
    "learning_rate": 0.0,
    "action_noise": None,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
}


@contextmanager
def writing(target: File, suffix: str) -> Iterator[io.BufferedIOBase]:
    """As in SAC, `suffix` is added to a name that has none, and a folder's name gives way to another."""
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target)
    while (path := path if path.suffix else Path(f"{path}{suffix}")).is_dir():
        warnings.warn(f"Path '{path}' is a folder. Will save instead to {path}_2", stacklevel=4)
        path = Path(f"{path}_2")
    with atomic_file(path) as file:
        yield file


def reading(source: File, suffix: str) -> AbstractContextManager[io.BufferedIOBase]:
    """A context with the open file: that of this name or, failing that, with `suffix` added."""
    if not isinstance(source, str | os.PathLike):
        return nullcontext(source)
    return open(source if Path(source).is_file() else f"{Path(source)}{suffix}", "rb")


def stand_ins(file: io.BufferedIOBase, supplied: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Values to load in place of saved ones that hold another Python's bytecode, and the names that `learn` then lacks.

    A lambda, or a class that is defined in a script, is saved as bytecode, which crashes any other Python.
    """
    attributes, python = _look_into(file)
    pickles = {
        name: item[":serialized:"] for name, item in attributes.items() if isinstance(item, dict) and ":serialized:" in item
    }
    if platform.python_version().startswith(f"{python}."):
        return {}, []
    foreign = [name for name, text in pickles.items() if b"CodeType" in base64.b64decode(text)]
    for name in {*foreign} & {*VITAL} - supplied.keys():
        raise ValueError(
            f"This model's {name} holds bytecode of Python {python}, which this Python cannot run. "
            f"Give it again, as in IRL.load(path, custom_objects={{{name!r}: ...}})."
        )
    values = {name: STAND_INS.get(name) if name not in VITAL else supplied[name] for name in foreign}
    if "policy_kwargs" in foreign:
        values["policy_kwargs"] = _legible(attributes["policy_kwargs"]) | supplied["policy_kwargs"]
    return values, sorted({*foreign} & STAND_INS.keys() - supplied.keys())


def read_parameters(source: File, device: torch.device | str) -> tuple[dict[str, Any], Stats]:
    """A saved model's weights and optimiser, and its `VecNormalize` statistics, without unpickling its attributes."""
    with reading(source, ".zip") as file:
        attributes, _ = _look_into(file)
        parameters: dict[str, Any] = load_from_zip_file(file, load_data=False, device=device)[1]
    parameters["policy"].setdefault("history", torch.tensor(history_of(attributes), dtype=torch.float32))
    return parameters, attributes["_observation_stats"]


def read_buffer(source: File, observation_shape: object, n_actions: int) -> ReplayBuffer:
    with reading(source, ".pkl") as file:
        try:
            buffer = BufferUnpickler(file).load()
        except (EOFError, pickle.UnpicklingError) as error:
            raise ValueError(f"{source} is not a whole replay buffer: {error}") from error
    require_readable("replay buffer", getattr(buffer, "format_version", 1), FORMAT_VERSION)
    if not isinstance(buffer, ReplayBuffer) or (buffer.obs_shape, buffer.action_dim) != (observation_shape, n_actions):
        raise ValueError(f"{source} is not a replay buffer for observations {observation_shape} and {n_actions} actions")
    return buffer


def _look_into(file: io.BufferedIOBase) -> tuple[dict[str, Any], str]:
    """A model's saved attributes, with nothing unpickled, and the Python that saved them."""
    try:
        with zipfile.ZipFile(file) as archive:
            attributes, system = json.loads(archive.read("data")), archive.read("system_info.txt").decode()
        require_readable("model", attributes["format_version"], FORMAT_VERSION)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{getattr(file, 'name', 'The stream')} is not a whole saved IRL model: {error!r}") from error
    return attributes, "".join(re.findall(r"Python: (\d+\.\d+)", system))


def _legible(saved: dict[str, Any]) -> dict[str, Any]:
    """What can be read of `policy_kwargs` from the summary that Stable-Baselines3 writes beside a pickle."""
    options = {name: value for name, value in saved.items() if not isinstance(value, str)}
    for name, value in saved.items():
        if match := re.fullmatch(r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>", str(value)):
            options[name] = getattr(nn, match[1])
    return options
