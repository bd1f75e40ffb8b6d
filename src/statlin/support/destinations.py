"""Where an output goes. An ordinary file is replaced; a device, a pipe or `-` is written to."""

import errno
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

from statlin.support import atomic

STANDARD_OUTPUT = Path("-")
IN_MEMORY = 2**26  # bytes of a stream's content, beyond which it waits in a temporary file
OPEN_FILES = re.compile(r"/dev/fd|/proc/(?P<process>\d+)(/task/\d+)?/fd")
MOST_LINKS = 40  # in a chain, as on Linux


def named(name: str | os.PathLike[str]) -> Path:
    """Only the text "-" is standard output. `Path` would shorten the file "./-" to it too."""
    path = Path(name)
    return path.absolute() if path == STANDARD_OUTPUT and name != "-" else path


def status(path: Path) -> os.stat_result | None:
    """Of what the path leads to, or None if nothing is there yet."""
    descriptor = _descriptor(path)
    try:
        return path.stat() if descriptor is None else os.fstat(descriptor)
    except FileNotFoundError:
        return None


def is_stream(path: Path) -> bool:
    """Whether it is no ordinary file, or is one that was opened for us, as by the shell's >>."""
    if path == STANDARD_OUTPUT or _open_file(path):
        return True
    found = status(path)
    return found is not None and stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFDIR)


def is_terminal(path: Path) -> bool:
    descriptor = _descriptor(path)
    if descriptor is not None:
        return os.isatty(descriptor)
    if not path.is_char_device() or path.name.lower() == "nul":  # which Windows calls a terminal
        return False
    with path.open("wb") as device:
        return device.isatty()


def check(path: Path) -> None:
    """Raise now the OSError that writing would. A pipe stays shut, or its reader would stop."""
    with _blaming(path):
        descriptor = _descriptor(path)
        if descriptor is not None:
            os.write(descriptor, b"")
        elif not is_stream(path):
            atomic.check(path)
        elif not path.is_fifo():
            with _opened(path) as device:
                os.write(device.fileno(), b"")
        elif not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file that can seek, whose content reaches `path` only once it is complete."""
    with _blaming(path):
        if not is_stream(path):
            with atomic.writing(path) as file:
                yield file
            return
        with tempfile.SpooledTemporaryFile(IN_MEMORY) as draft:
            yield draft
            draft.seek(0)
            with _opened(path) as stream:
                shutil.copyfileobj(draft, stream)


def _opened(path: Path) -> BinaryIO:
    descriptor = _descriptor(path)
    if descriptor is None:
        return path.open("ab") if path.is_file() else path.open("wb")
    if sys.stdout:
        sys.stdout.flush()  # what was printed before comes before
    # Opening it again by name would lose its place in the file.
    return open(descriptor, "wb", closefd=False)


def _open_file(path: Path) -> tuple[int, int] | None:
    """The process and the descriptor that a name such as /dev/stdout or /dev/fd/3 leads to."""
    for _ in range(MOST_LINKS):
        folder = OPEN_FILES.fullmatch(os.path.realpath(path.parent))
        if folder and re.fullmatch("[0-9]{1,9}", path.name):
            return int(folder["process"] or os.getpid()), int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _descriptor(path: Path) -> int | None:
    """The descriptor of this process that the path stands for, if any."""
    if path == STANDARD_OUTPUT:
        return 1
    process, descriptor = _open_file(path) or (None, None)
    return descriptor if process == os.getpid() else None


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Errors name the user's path, not a draft's, and a cause that can be acted on."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        cause = error.strerror
        if error.errno == errno.EBADF:
            cause = "it is not open for writing"
        elif error.errno == errno.ENOENT and not os.path.isdir(path.resolve().parent):
            cause = "its folder does not exist"
        elif os.path.isdir(path):
            cause = "it is a folder"
        elif error.errno == errno.EACCES and os.name == "nt" and os.path.isfile(path):
            cause = "it is open in another program, such as Excel, or is read-only"
        raise OSError(error.errno, cause, str(path)) from error
