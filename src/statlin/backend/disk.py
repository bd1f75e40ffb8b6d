"""The compile cache: object files and LLVM source, each behind its checksum.

numba's own cache goes stale when a callee in another file changes, and needs numba imported.
This one is keyed on the source of all the kernels that a stage can reach. It is only ever a
shortcut: a missing, damaged or read-only cache costs a compile and nothing else.
"""

import hashlib
import os
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

from statlin.backend.native import host

CHECK_BOUNDS = bool(os.environ.get("STATLIN_CHECK_BOUNDS"))
_DIGEST_SIZE = hashlib.sha256().digest_size
_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from statlin\.kernels(?:\.(\w+) | import (\([^)]*|.*))", re.MULTILINE)


@cache
def fingerprint(module: str) -> str:
    """A digest of a module of kernels, and of those that it imports."""
    source = (_PACKAGE / "kernels" / f"{module.rpartition('.')[2]}.py").read_bytes()
    lines = (re.sub(rb" as \w+", b"", one + many) for one, many in _IMPORT.findall(source))
    others = [fingerprint(name) for line in lines for name in re.findall(r"\w+", line.decode())]
    return hashlib.sha256(source + "".join(others).encode()).hexdigest()[:16]


@cache
def _folder() -> Path:
    key = hashlib.sha256(repr((host(), llvmlite.__version__, CHECK_BOUNDS)).encode())
    for source in sorted(_PACKAGE.glob("backend/*.py")):
        key.update(source.read_bytes())
    if chosen := os.environ.get("STATLIN_CACHE_DIR"):
        root = Path(chosen)
    elif shared := os.environ.get("NUMBA_CACHE_DIR"):
        root = Path(shared, "statlin")
    else:
        root = platformdirs.user_cache_path("statlin")
    return root / key.hexdigest()[:20]


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """What was stored under this name, or else what `make` makes, which is then stored."""
    content = _read(name)
    if content is None:
        _announce()
        _write(name, content := make())
    return content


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
    digest, binary = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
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
