"""The compile cache: one object file per stage, behind its checksum.

numba's own cache goes stale when a callee in another file changes, and needs numba imported.
This one is keyed on every kernel's source. It is only ever a shortcut: a missing, damaged or
read-only cache costs a compile and nothing else.
"""

import hashlib
import os
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

from statlin.backend.native import host

CHECK_BOUNDS = bool(os.environ.get("STATLIN_CHECK_BOUNDS"))
_DIGEST_SIZE = hashlib.sha256().digest_size


@cache
def _folder() -> Path:
    key = hashlib.sha256(repr((host(), llvmlite.__version__, CHECK_BOUNDS)).encode())
    package = Path(__file__).parent.parent
    for source in sorted([*package.glob("backend/*.py"), *package.glob("kernels/*.py")]):
        key.update(source.read_bytes())
    if chosen := os.environ.get("STATLIN_CACHE_DIR"):
        root = Path(chosen)
    elif shared := os.environ.get("NUMBA_CACHE_DIR"):
        root = Path(shared, "statlin")
    else:
        root = platformdirs.user_cache_path("statlin")
    return root / key.hexdigest()[:20]


def read(name: str) -> bytes | None:
    """A stage's object file, or None unless it is there and whole."""
    try:
        content = (_folder() / name).read_bytes()
    except OSError:
        return None
    digest, binary = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def write(name: str, binary: bytes) -> None:
    """Store a stage's object file atomically, so that processes may race to do it."""
    draft = _folder() / f"{name}.{uuid.uuid4().hex}"
    with suppress(OSError):
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(binary).digest() + binary)
            draft.replace(draft.with_name(name))
        finally:
            draft.unlink(missing_ok=True)
