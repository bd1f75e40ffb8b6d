"""Writing an ordinary file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check(path: Path) -> None:
    """Try what `writing` needs, and change nothing. Permissions alone do not tell."""
    target = path.resolve()
    if target.exists():
        os.close(os.open(target, os.O_WRONLY))
        if os.name == "nt":  # where a file that is open cannot be moved, even onto itself
            target.rename(target)
    draft = _draft_of(target)
    draft.touch(exist_ok=False)
    draft.unlink()


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on the disk."""
    target = path.resolve()  # a link keeps pointing at the new content
    draft = _draft_of(target)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex}.part")
