"""Files that are written whole or not at all."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def atomic_file(target: str | os.PathLike[str]) -> Iterator[io.BufferedWriter]:
    """Write beside `target`, and take its place and its mode on success.

    Where the system allows it, the draft has no name until it is complete, so that not even a kill leaves it behind.
    """
    path = Path(target).resolve()
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with path.open("wb") as file:
            yield file
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.part")
    try:
        file = open(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")  # noqa: SIM115
    except AttributeError, OSError:
        file = draft.open("wb")
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not draft.exists():
                os.link(f"/proc/self/fd/{file.fileno()}", draft, follow_symlinks=True)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_readable(kind: str, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(f"This {kind} has format {version}, and this sb3-irl reads up to {newest}. Upgrade sb3-irl.")
