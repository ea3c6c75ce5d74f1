"""Reading of arguments and data, with errors that name the cause."""

import difflib
import math
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

LARGEST = float(np.finfo(np.float32).max)


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """`value` as a finite float from `low` (or `above` it) to `high`. Text counts, because YAML reads 1e-3 as text."""
    with suppress(TypeError, ValueError):
        result = float(value)
        if math.isfinite(result) and low <= result <= high and not (above and result == low) and type(value) is not bool:
            return result
    limits = [f"{'above' if above else 'at least'} {low:g}"] * (low > -math.inf) + [f"at most {high:g}"] * (high < math.inf)
    raise ValueError(f"{name} must be a finite number{', ' * bool(limits)}{' and '.join(limits)}; got {value!r}")


def positive(name: str, value: Any, high: float = math.inf) -> float:
    return number(name, value, 0, high, above=True)


def whole(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    result = number(name, value, low, high)
    if not result.is_integer():
        raise ValueError(f"{name} must be a whole number; got {value!r}")
    return int(result)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def refuse_unknown(owner: str, given: dict[str, Any], known: Collection[str]) -> None:
    for name, value in given.items():
        if name not in known:
            hint = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, known, 1))
            raise TypeError(f"{owner} got an unexpected keyword argument {name}={value!r}.{hint}")


def require_finite(name: str, values: Any, first_env: int = 0) -> None:
    """Refuse NaN, and whatever is infinite in float32, in an array (or a dict of them) with a row an environment."""
    if isinstance(values, dict):
        for key, part in values.items():
            require_finite(f"{name}[{key!r}]", part, first_env)
    elif values.dtype.kind == "f" and not float(np.abs(values).max(initial=0)) <= LARGEST:
        row, *index = np.argwhere(~(np.abs(values, dtype=float) <= LARGEST))[0].tolist()
        place = f" at index {index}" if index else ""
        raise ValueError(
            f"The {name} of environment {first_env + row} is not finite: {values[row][tuple(index)]}{place}. "
            "It was not used or stored. Fix the environment, or replace such values in a wrapper."
        )


def require_finite_step(observation: Any, reward: np.ndarray, infos: list[dict[str, Any]]) -> None:
    require_finite("observation", observation)
    require_finite("reward", reward)
    for env, info in enumerate(infos):
        if (final := info.get("terminal_observation")) is not None:
            row = {key: np.array([part]) for key, part in final.items()} if isinstance(final, dict) else np.array([final])
            require_finite("terminal observation", row, env)
