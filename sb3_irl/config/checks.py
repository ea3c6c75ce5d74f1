"""Reading of arguments, with errors that name the cause."""

import difflib
import math
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

#: A limit for all actions, or one for each, in the action's shape or flat.
type Rate = float | tuple[Rate, ...]
#: The lowest and the highest value of each number in an array, flat.
type Bounds = tuple[tuple[float, ...], tuple[float, ...]]


class Frozen(dict[Any, Any]):
    """A dict that refuses changes in place, which would bypass the checks."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("An option cannot be changed in place. Assign a new value, as in model.terms = {'td': 1}.")

    __setitem__ = __delitem__ = __ior__ = update = setdefault = pop = popitem = clear = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[Any, Any]]]:
        return Frozen, (dict(self),)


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


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def function(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise ValueError(f"{name} must be a function from an observation to an action; got {value!r}")
    return value


def pairs(name: str, value: Any) -> Frozen | None:
    """A dict from places in an observation to others. Digits count as an index, because JSON makes text of every key."""

    def place(part: Any) -> int | str:
        is_key = isinstance(part, str) and not part.removeprefix("-").isdecimal()
        return part if is_key else whole(f"Each index in {name}", part, -sys.maxsize)

    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a dict of indices or keys, {{measured: set point}}; got {value!r}")
    return Frozen({place(key): place(part) for key, part in value.items()}) if value else None


def box(name: str, value: Any) -> Bounds | Frozen | None:
    """A `Box`, a pair (low, high), or a dict of those."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        return Frozen({key: _bounds(f"{name}[{key!r}]", part) for key, part in value.items()})
    return _bounds(name, value)


def _bounds(name: str, value: Any) -> Bounds:
    with suppress(TypeError, ValueError):
        sides = (value.low, value.high) if hasattr(value, "low") else value
        low, high = np.broadcast_arrays(*(np.ravel(side).astype(float) for side in sides))
        if np.all(low < high):
            return tuple(low.tolist()), tuple(high.tolist())
    raise ValueError(
        f"{name} must be a Box or a pair (low, high), with low under high and infinities where free; got {value!r}"
    )


def refuse_unknown(owner: str, given: Mapping[str, object], known: Collection[str]) -> None:
    for name, value in given.items():
        if name not in known:
            hint = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, known, 1))
            raise TypeError(f"{owner} got an unexpected keyword argument {name}={value!r}.{hint}")
