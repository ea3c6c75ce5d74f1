"""Where the zoo finds IRL's config, and how it reads one as people type it."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

CONFIGS = Path(__file__).parents[1] / "hyperparams"

Reader = Callable[[Any], tuple[dict[str, Any], dict[str, Any]]]


def read_values(value: Any) -> Any:
    """Turn text that spells a number or a Python constant into it, at any depth. YAML reads 1e-3 and None as text."""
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


def with_our_config(read: Reader) -> Reader:
    """Extend `ExperimentManager.read_hyperparameters` for `--algo irl`, and for nothing else."""

    @wraps(read)
    def read_hyperparameters(manager: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        if manager.algo != "irl":
            return read(manager)
        config = Path(manager.config)
        is_zoo_default = config.parts[-3:] == ("rl_zoo3", "hyperparams", "irl.yml")
        if (is_zoo_default or config == Path(config.name)) and not config.exists() and (CONFIGS / config.name).is_file():
            manager.config = str(CONFIGS / config.name)
        if config.is_file() and config.suffix not in (".yml", ".yaml", ".py"):
            raise ValueError(f"The zoo reads a config only if its name ends in lower-case .yml, .yaml or .py; got {config}")
        try:
            entry, saved = read(manager)
        except AttributeError as error:
            if config.suffix not in (".yml", ".yaml"):
                raise
            raise ValueError(f"{config} has no 'name: value' lines under {manager.env_name.gym_id} or default") from error
        # An environment's own arguments may be text that only looks like a number.
        entry = {key: value if key == "env_kwargs" else read_values(value) for key, value in entry.items()}
        entry = {key: value for key, value in entry.items() if value is not None}
        for key in ("policy", "n_timesteps"):
            if key not in entry:
                raise ValueError(f"The entry for {manager.env_name.gym_id} in {manager.config} has no {key!r}")
        rate = entry.get("learning_rate")
        if isinstance(rate, str) and not rate.startswith("lin_"):
            raise ValueError(f"learning_rate in {manager.config} must be a number such as 1e-3, or lin_1e-3; got {rate!r}")
        manager.eval_env_kwargs = manager.eval_env_kwargs or entry.get("env_kwargs", {})
        return entry, type(saved)(sorted(entry.items()))

    return read_hyperparameters
