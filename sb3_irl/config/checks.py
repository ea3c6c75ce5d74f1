"""Reading of arguments, with errors that name the cause."""

import difflib
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

#: A limit for all actions, or one for each, in the action's shape or flat.
type Rate = float | tuple[Rate, ...]


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """`value` as a finite float from `low` (or `above` it) to `high`. Text counts, because YAML reads 1e-3 as text."""
    with suppress(TypeError, ValueError, OverflowError):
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


def rate(name: str, value: Any) -> Rate | None:
    """Positive numbers, where infinity is no limit."""

    def frozen(part: Any) -> Rate:
        return tuple(map(frozen, part)) if isinstance(part, list) else part

    if value is None:
        return None
    with suppress(TypeError, ValueError):
        kind = np.asarray(value).dtype.kind
        array = np.asarray(value, int if kind == "i" else float)
        if kind != "b" and array.size and np.all(array > 0):
            return frozen(array.tolist())
    raise ValueError(f"{name} must be a positive number, or one for each action; got {value!r}")


def refuse_unknown(owner: str, given: Mapping[str, object], known: Collection[str]) -> None:
    for name, value in given.items():
        if name not in known:
            hint = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, known, 1))
            raise TypeError(f"{owner} got an unexpected keyword argument {name}={value!r}.{hint}")
