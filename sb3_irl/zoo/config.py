"""Where the zoo finds IRL's config, and what an entry may hold."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from copy import copy
from functools import wraps
from pathlib import Path
from pprint import pprint
from tempfile import TemporaryDirectory
from typing import Any

type Entry = dict[str, Any]
type Reader = Callable[[Any], tuple[Entry, Entry]]

PACKAGE = Path(__file__).parents[1]
#: Inside the package in a wheel, and beside it in a clone.
CONFIGS = (PACKAGE if (PACKAGE / "hyperparams").is_dir() else PACKAGE.parent) / "hyperparams"
#: The arguments that the zoo passes itself.
FLAGS = {
    "env": "--env",
    "seed": "--seed",
    "device": "--device",
    "verbose": "--verbose",
    "tensorboard_log": "--tensorboard-log",
}


def read_values(value: Any) -> Any:
    """Turn text that spells a number or a Python constant into it, at any depth."""
    if isinstance(value, dict):
        return {key: read_values(part) for key, part in value.items()}
    if isinstance(value, list):
        return [read_values(part) for part in value]
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
        return {"none": None, "true": True, "false": False}.get(value.lower(), value)
    return value


def _locate(name: str) -> str:
    """The shipped config, in place of the zoo's missing default or of a bare name that is no file here."""
    config = Path(name)
    if config.is_file() and config.suffix not in (".yml", ".yaml", ".py"):
        raise ValueError(f"The zoo reads a config only if its name ends in lower-case .yml, .yaml or .py; got {config}")
    is_zoo_default = config.parts[-3:] == ("rl_zoo3", "hyperparams", "irl.yml")
    if (is_zoo_default or config == Path(config.name)) and not config.exists() and (CONFIGS / config.name).is_file():
        return str(CONFIGS / config.name)
    return name


def _read_yaml(read: Reader, manager: Any) -> tuple[Entry, Entry]:
    """The zoo chooses the entry and applies the command's changes. Its parser is lax, so it gets a checked copy."""
    import yaml  # these two need the zoo extra

    from sb3_irl.zoo.config_file import read_entries

    print(f"Loading hyperparameters from: {manager.config}")
    entries = read_entries(Path(manager.config), manager.env_name.gym_id)
    if manager.env_name.gym_id not in entries:
        print(f"It has no entry for {manager.env_name.gym_id}: using the default one")
    stand_in = copy(manager)
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        stand_in.config = str(Path(folder, "checked.yml"))
        Path(stand_in.config).write_text(yaml.safe_dump(entries, sort_keys=False))
        entry, saved = read(stand_in)
    manager.eval_env_kwargs = stand_in.eval_env_kwargs
    pprint(dict(saved))
    return entry, saved


def _check(entry: Entry, where: str) -> None:
    for key in ("policy", "n_timesteps"):
        if key not in entry:
            raise ValueError(f"{where} has no {key!r}")
    for key, flag in FLAGS.items():
        if key in entry:
            raise ValueError(f"{where} sets {key!r}, which the zoo takes from the command line. Remove it, and pass {flag}.")
    if not isinstance(steps := entry["n_timesteps"], int | float):
        raise ValueError(f"{where} has n_timesteps {steps!r}. Write a number such as 50000 or 5e4.")
    if isinstance(rate := entry.get("learning_rate"), str) and not rate.startswith("lin_"):
        raise ValueError(f"{where} has learning_rate {rate!r}. Write a number such as 1e-3, or lin_1e-3.")
    if "ParallelTrainCallback" in repr(entry.get("callback")):
        raise ValueError(
            f"{where} has ParallelTrainCallback, which the zoo wrote for SAC and TQC alone. Remove it. "
            "To keep updates out of the control loop, set train_freq: [1, episode]."
        )


def with_our_config(read: Reader) -> Reader:
    """Extend `ExperimentManager.read_hyperparameters` for `--algo irl`, and for nothing else."""

    @wraps(read)
    def read_hyperparameters(manager: Any) -> tuple[Entry, Entry]:
        if manager.algo != "irl":
            return read(manager)
        manager.config = _locate(manager.config)
        entry, saved = _read_yaml(read, manager) if manager.config.endswith((".yml", ".yaml")) else read(manager)
        # An environment's own arguments may be text that only looks like a number.
        entry = {key: value if key == "env_kwargs" else read_values(value) for key, value in entry.items()}
        entry = {key: value for key, value in entry.items() if value is not None}
        _check(entry, f"The entry for {manager.env_name.gym_id} in {manager.config}")
        manager.eval_env_kwargs = manager.eval_env_kwargs or entry.get("env_kwargs", {})
        return entry, type(saved)(sorted(entry.items()))

    return read_hyperparameters
