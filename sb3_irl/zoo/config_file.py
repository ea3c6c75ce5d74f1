"""A YAML config as people type it. A slip that would drop a setting, such as the rate limit, is refused by its line."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import gymnasium as gym
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, TaggedScalar
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scalarbool import ScalarBoolean

#: The entries that the zoo falls back to.
FALLBACKS = "default", "atari"
#: The zoo's own configs are YAML 1.1, where these words are booleans unless quoted.
SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
#: An unknown name that is this much like the environment's is taken for a misspelling.
LIKENESS = 0.75


def read_entries(path: Path, env_id: str) -> dict[str, dict[str, Any]]:
    """The file's entries as plain values, checked for a run on `env_id`."""
    loader = YAML()
    loader.preserve_quotes = True
    try:
        entries = loader.load(path)
    except ReaderError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8. {error}") from None
    except YAMLError as error:
        error.note = None  # type: ignore[attr-defined]  # advice for programmers, on how to allow repeated keys
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(entries, CommentedMap):
        raise ValueError(f"{path} has no 'name: value' lines under {env_id} or default")
    for name, _ in entries.non_merged_items():
        if fault := _fault(name, entries, env_id):
            raise ValueError(f"{path}, line {entries.lc.key(name)[0] + 1}: {name!r} {fault}")
    if env_id not in entries and entries.keys().isdisjoint(FALLBACKS):
        raise ValueError(f"{path} has no entry for {env_id}, and none called default")
    return _plain(entries, path)


def _fault(name: Any, entries: CommentedMap, env_id: str) -> str | None:
    """What is wrong with a name in the first column. Other packages' environments and anchored templates are allowed."""
    entry, spelling = entries[name], str(name).strip().casefold()
    is_known = name in FALLBACKS or name in gym.registry
    is_template = getattr(getattr(entry, "anchor", None), "value", None) is not None
    if not isinstance(entry, Mapping):
        if is_known:
            return "has no 'name: value' lines indented under it"
        return None if is_template else "is outside every entry. Indent it under an environment's id."
    if is_known:
        return None
    likeness = SequenceMatcher(None, spelling, env_id.casefold()).ratio()
    if likeness == 1 or (likeness >= LIKENESS and env_id not in entries):
        return f"is not a known environment. Did you mean {env_id}?"
    if not is_template and not re.search(r"-v\d+$", spelling):
        return "is neither an environment's id nor default. If it is a setting, indent it under one of those."
    return None


def _plain(value: Any, path: Path) -> Any:
    """The value in Python's own types, without the loader's record of how it was written."""
    match value:
        case Mapping():
            return {_plain(key, path) if type(key) is not str else key: _plain(part, path) for key, part in value.items()}
        case list():
            return [_plain(part, path) for part in value]
        case TaggedScalar() if value.tag != "tag:yaml.org,2002:str":
            raise ValueError(f"{path} has the unknown tag {value.tag} on {value.value!r}")
        case bool() | ScalarBoolean():
            return bool(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case str() | TaggedScalar():
            return SWITCHES.get(value.lower(), value) if type(value) is str else str(value)
    return value
