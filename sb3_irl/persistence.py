"""Files that are written whole or not at all, and the version of their format."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

FORMAT_VERSION = 1


@contextmanager
def atomic_file(target: Any, suffix: str = "") -> Iterator[io.BufferedIOBase]:
    """Write beside `target` and rename on success. As in SB3, `suffix` is added to a name that has none."""
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target)
    path = (path if path.suffix else path.with_name(path.name + suffix)).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_readable(kind: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"This {kind} has format {version}, and this sb3-irl reads up to {FORMAT_VERSION}. Upgrade sb3-irl.")
