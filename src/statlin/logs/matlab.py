"""Reads a MATLAB file through SciPy, and lays its variables side by side as columns."""

import math
import os
import struct
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from statlin.logs import layout, spellings
from statlin.logs.request import Request, matches
from statlin.support import checks

MOST_BYTES = 2**29  # unpacked. Each may become a float, which takes eight.
MATRIX = 14  # a type of element that holds others
COMPRESSED = 15  # the only other such type
PLAIN = {*range(1, 8), 9, 12, 13, 16, 17, 18}  # the types of numbers and text
SPARSE = 5  # a class of matrix
OPAQUE = 17  # another
HOLDERS = (1, 2, 3, 16, OPAQUE)  # the classes that hold matrices: cells, structs and objects
COMPLEX = 0x800  # a flag beside the class
Variables = dict[str, NDArray[Any]]


class _TooLarge(Exception):
    pass


def is_mat(start: bytes, request: Request) -> bool:
    """Version 4 has no mark of its own, but begins with a small number of four bytes."""
    is_old = request.path.suffix.lower() == ".mat" and b"\0\0" in start[:4]
    return is_old or start[124:] in (b"\0\1IM", b"\1\0MI", b"\0\2IM", b"\2\0MI")


def read(file: IO[bytes], request: Request) -> tuple[Any, bool]:
    """A DataFrame, and whether its columns have names of their own."""
    import pandas as pd

    found = _load(file, request)
    unread = [name for name, value in found.items() if value is None]
    variables = _one_record({n: value for n, value in found.items() if value is not None}, request)
    advice = "save them as plain vectors or matrices, or use writetable for CSV"
    if unread:
        text = f"tables, datetimes, other objects and sparse matrices cannot be read; {advice}"
        if not any(value.size > 1 for value in variables.values()):
            raise request.error(text)
        if request.columns is None and request.sheet is None:
            request.warn(f"{checks.listed(unread)} left out, since {text}")
    length = _length(variables, request)
    taken = {n: value for n, value in variables.items() if value.ndim < 3 and length in value.shape}
    request.note("a MATLAB file")
    if rest := [name for name in variables if name not in taken]:
        text = f"left out for not being {length:,} rows long: {checks.listed(rest)}"
        request.note(text)
        large = [name for name in rest if variables[name].size >= layout.MANY]
        if large and not (request.columns or request.time):
            request.warn(
                f"{text}. Name those to read with {request.spell('time', ...)} or "
                + request.spell("columns", ...)
            )
    columns = [column for name in taken for column in _columns(name, taken[name], length)]
    names = layout.distinct([name for name, _ in columns])
    frame = pd.DataFrame({name: column for name, (_, column) in zip(names, columns, strict=True)})
    return frame, len(taken) > 1


def _load(file: IO[bytes], request: Request) -> dict[str, NDArray[Any] | None]:
    from scipy.io import matlab

    try:
        version = matlab.matfile_version(file)[0]
        if file.seek(0, os.SEEK_END) > MOST_BYTES and version < 2:
            raise _TooLarge
        if version == 1:
            file.seek(126)
            order = "<" if file.read(2) == b"IM" else ">"
            _check(memoryview(file.read()), order)
        if version < 2:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", 'Duplicate variable name "None"')  # objects
                loaded = matlab.loadmat(file)
            named = ((name, value) for name, value in loaded.items() if name[:2] != "__")
            return dict(leaf for name, value in named for leaf in _leaves(name, value))
    except _TooLarge:
        raise request.error(
            f"it unpacks to more than the limit of {MOST_BYTES // 2**20} MiB; "
            "save fewer variables, or use Parquet"
        ) from None
    except Exception as error:  # SciPy has no one error for a file that it cannot parse
        raise request.error(f"it is a damaged MATLAB file ({error!r})") from None
    raise request.error(
        "it is a MATLAB file of version 7.3, which is HDF5 and cannot be read; "
        "save it again with the option -v7"
    )


def _check(content: memoryview, order: str) -> None:
    """SciPy believes the sizes and types that a file states, and a false one can crash it."""
    room = MOST_BYTES
    for kind, body in _elements(content, order):
        size = len(body)
        if kind == COMPRESSED:
            size = struct.unpack(f"{order}II", zlib.decompressobj().decompress(body[:4096], 8))[1]
        room -= size
        if room < 0:
            raise _TooLarge
        if kind == COMPRESSED:
            _check_matrix(memoryview(zlib.decompressobj().decompress(body, 8 + size))[8:], order)
        else:
            _check_matrix(body, order)


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the bytes of each."""
    place = 0
    while place < len(content):
        kind, size = struct.unpack_from(f"{order}II", content, place)
        if kind >> 16:  # up to four bytes take the place of the size
            yield kind & 0xFFFF, content[place + 4 : place + 8][: kind >> 16]
            place += 8
            continue
        place += 8
        if place + size > len(content):
            raise ValueError("an element is cut short")
        yield kind, content[place : place + size]
        place += size if kind == COMPRESSED else 8 * math.ceil(size / 8)


def _check_matrix(body: memoryview, order: str) -> None:
    """Its elements are its class, shape and name, and then values or further matrices."""
    if not body:
        return
    kinds, parts = zip(*_elements(body, order), strict=True)
    flags = struct.unpack(f"{order}II", parts[0])[0]
    group = flags & 0xFF
    if group not in (SPARSE, OPAQUE):
        shape = struct.unpack(f"{order}{len(parts[1]) // 4}i", parts[1])
        if min(shape) < 0 or math.prod(shape) > len(body):
            raise ValueError(f"an array of shape {shape} has only {len(body)} bytes")
    if group in HOLDERS:
        for kind, part in zip(kinds, parts, strict=True):
            if kind == MATRIX:
                _check_matrix(part, order)
        return
    needed = (6 if group == SPARSE else 4) + bool(flags & COMPLEX)
    if len(parts) != needed or not PLAIN.issuperset(kinds):
        raise ValueError("an array lacks its values, or they are of no known type")


def _leaves(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any] | None]]:
    """The arrays of numbers or text within a variable, with None for what cannot be read."""
    if type(value) is not np.ndarray:  # SciPy has other types for objects and functions
        yield name, None
    elif fields := value.dtype.names:
        # Many small structs are the rows of one log, and a few large ones are separate logs.
        if value.size <= 1 or all(np.size(cell) < value.size for cell in value.flat[0]):
            for field in fields:
                yield from _leaves(f"{name}.{field}", value[field])
        else:
            for k, record in enumerate(value.reshape(-1, 1, order="F"), 1):
                yield from _leaves(f"{name}({k})", record)
    elif value.dtype != object:
        if value.size:
            yield name, np.atleast_1d(value.squeeze())
    elif value.size <= 1:
        for cell in value.flat:
            yield from _leaves(name, cell)
    elif all(map(_is_single, value.flat)):
        cells = [cell.item() if cell.size else np.nan for cell in value.flat]
        yield name, np.array(cells, dtype=object).reshape(value.shape).squeeze()
    elif _are_rows(value):
        yield name, np.array([cell.ravel() for cell in value.flat])
    else:
        for k, cell in enumerate(value.ravel(order="F"), 1):
            yield from _leaves(f"{name}({k})", cell)


def _is_single(cell: Any) -> bool:
    return type(cell) is np.ndarray and cell.size <= 1 and cell.dtype.kind in "biufU"


def _are_rows(cells: NDArray[Any]) -> bool:
    """Whether these are many short vectors of one length, such as a position at each time."""
    if not all(type(cell) is np.ndarray and cell.dtype.kind in "biuf" for cell in cells.flat):
        return False
    return len({cell.shape for cell in cells.flat}) == 1 and cells.flat[0].size < cells.size


def _one_record(variables: Variables, request: Request) -> Variables:
    """Structs that each have a clock are separate logs. A lone struct's name is dropped."""
    sizes: Counter[str] = Counter()
    for name, value in variables.items():
        sizes[name.split(".")[0]] += value.size
    timed = {name.split(".")[0] for name in variables if "." in name and _is_clock(name)}
    if request.sheet is not None or len(timed) > 1:
        chosen = request.choose_sheet("variable", list(sizes), sizes.__getitem__)
        variables = {name: v for name, v in variables.items() if name.split(".")[0] == chosen}
    structs = {name[: name.find(".") + 1] for name, value in variables.items() if value.size > 1}
    prefix = structs.pop() if len(structs) == 1 else ""
    short = {name.removeprefix(prefix): value for name, value in variables.items()}
    return short if len(short) == len(variables) else variables


def _is_clock(name: str) -> bool:
    return spellings.time_likeness(name.split(".")[-1]) == 2 or name == "tout"


def _length(variables: Variables, request: Request) -> int:
    """Of the rows: that of what was asked for, else of a clock, else of most of the values."""
    flat = {name: value for name, value in variables.items() if value.ndim < 3}
    if not flat:
        raise request.error("it holds no vector or matrix")
    for asked in (*(request.time or ()), *(request.columns or ())):
        for name in flat:
            if matches(asked, [name]) or asked.startswith(f"{name} "):
                return int(max(flat[name].shape))
    sizes: Counter[int] = Counter()
    for value in flat.values():
        sizes[max(value.shape)] += value.size
    clocks = {len(v) for name, v in flat.items() if v.ndim == 1 and v.size > 1 and _is_clock(name)}
    return max(clocks or sizes, key=sizes.__getitem__)


def _columns(name: str, value: NDArray[Any], length: int) -> Iterator[tuple[str, Any]]:
    import pandas as pd

    if value.ndim == 2:
        for k, column in enumerate(value.T if len(value) == length else value, 1):
            yield from _columns(f"{name} {k}", column, length)
    elif value.dtype.kind == "c":
        yield from _columns(f"{name} real", value.real, length)
        yield from _columns(f"{name} imag", value.imag, length)
    else:
        yield name, pd.Series(value.astype(value.dtype.newbyteorder("="))).infer_objects()
