"""The compile cache: object files and LLVM source, each behind its checksum.

numba's own cache goes stale when a callee in another file changes, and needs numba imported.
This one is keyed on the source of all the kernels. It is only ever a shortcut: a missing, damaged
or read-only cache costs a compile and nothing else.
"""

import hashlib
import os
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

from statlin.backend import native

CHECK_BOUNDS = bool(os.environ.get("STATLIN_CHECK_BOUNDS"))
_DIGEST_SIZE = hashlib.sha256().digest_size
_PACKAGE = Path(__file__).parent.parent
_KERNELS = f"{_PACKAGE.name}.kernels."


def covers(module: str) -> bool:
    """Whether a change to that module changes the cache's key."""
    return module.startswith(_KERNELS)


def fingerprint(package: Path) -> str:
    """A digest of every source that machine code is made from, wherever it lies in the tree."""
    digest = hashlib.sha256()
    for source in sorted([*package.glob("backend/**/*.py"), *package.glob("kernels/**/*.py")]):
        digest.update(source.relative_to(package).as_posix().encode())
        digest.update(source.read_bytes())
    return digest.hexdigest()


@cache
def _folder() -> Path:
    facts = (native.host(), llvmlite.__version__, CHECK_BOUNDS, fingerprint(_PACKAGE))
    key = hashlib.sha256(repr(facts).encode())
    if chosen := os.environ.get("STATLIN_CACHE_DIR"):
        root = Path(chosen)
    elif shared := os.environ.get("NUMBA_CACHE_DIR"):
        root = Path(shared, "statlin")
    else:
        root = platformdirs.user_cache_path("statlin")
    return root / key.hexdigest()[:20]


def cached(name: str | None, make: Callable[[], bytes]) -> bytes:
    """What was stored under this name, or else what `make` makes, which is then stored."""
    if name is None:
        return native.aside(make)

    def fill() -> bytes:
        content = _read(name)  # another thread may have made it while this one waited
        if content is None:
            _announce()
            content = make()
            _write(name, content)
        return content

    return _read(name) or native.aside(fill)


@cache
def _announce() -> None:
    # A progress bar may have put a stand-in, which is no terminal, in place of sys.stderr.
    if sys.__stderr__ is not None and sys.__stderr__.isatty():
        print("statlin: compiling for this machine; later runs reuse the result", file=sys.stderr)


def _read(name: str) -> bytes | None:
    """A file's content, or None unless it is there and whole."""
    try:
        content = (_folder() / name).read_bytes()
    except OSError:
        return None
    digest = content[:_DIGEST_SIZE]
    binary = content[_DIGEST_SIZE:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def _write(name: str, binary: bytes) -> None:
    """Store a file atomically, so that processes may race to do it."""
    draft = _folder() / f"{name}.{uuid.uuid4().hex}"
    with suppress(OSError):
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(binary).digest() + binary)
            draft.replace(draft.with_name(name))
        finally:
            draft.unlink(missing_ok=True)
