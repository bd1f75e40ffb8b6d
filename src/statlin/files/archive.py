"""The container: an .npz of plain arrays, one of which is the JSON header."""

import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

import statlin
from statlin.files import limits
from statlin.files.limits import Refusal
from statlin.support import checks, destinations

VERSION = 1  # goes up when a file could mean something that an older release would misread
PLAIN = "biufU"  # the kinds of dtype that a file may hold
FOREIGN = "it is not a file that statlin.save wrote"

Arrays = dict[str, NDArray[Any]]


def as_text(records: list[Any], arrays: Arrays) -> str:
    header = {"format": "statlin", "version": VERSION, "release": statlin.__version__}
    text = json.dumps(header | {"objects": records}, allow_nan=False, separators=(",", ":"))
    limits.check("the header's length", len(text), limits.HEADER)
    limits.check("the number of arrays", len(arrays), limits.ARRAYS)
    return text


def write(path: Path, text: str, arrays: Arrays) -> None:
    with destinations.writing(path) as file, zipfile.ZipFile(file, "w") as bundle:
        for name, array in {"header": np.array(text), **arrays}.items():
            # A ZipInfo of our own has no date, so equal things make equal files.
            with bundle.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def read(path: Path) -> tuple[Any, Arrays]:
    """The header's objects, and the arrays by name."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise Refusal(FOREIGN if file.tell() == 2 else "it is empty or truncated")
        room = limits.SLACK + limits.UNPACKING * os.fstat(file.fileno()).st_size
        try:
            with zipfile.ZipFile(file) as bundle:
                return _unpack(bundle, room)
        except Refusal:
            raise
        except Exception as error:  # zipfile, zlib and NumPy share no kind of error
            raise Refusal(f"it is truncated or damaged ({error})") from error


def _unpack(bundle: zipfile.ZipFile, room: int) -> tuple[Any, Arrays]:
    members = {info.filename.removesuffix(".npy"): info for info in bundle.infolist()}
    if "header" not in members:
        raise Refusal(f"{FOREIGN}: it has no header")
    limits.check("the number of arrays", len(members) - 1, limits.ARRAYS)
    limits.check("its unpacked size in bytes", sum(m.file_size for m in members.values()), room)
    first = members.pop("header")
    limits.check("the header's length", first.file_size // 4 - 64, limits.HEADER)
    records = _records(_array(bundle, first, room))
    return records, {name: _array(bundle, info, room) for name, info in members.items()}


def _array(bundle: zipfile.ZipFile, info: zipfile.ZipInfo, room: int) -> NDArray[Any]:
    """One member, once its declared shape is known to match the bytes that are there."""
    name = checks.brief(info.filename)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Refusal(f"{FOREIGN}: {name} has an unknown compression")
    with bundle.open(info) as member:
        if npy.read_magic(member) != (1, 0):
            raise Refusal(f"{FOREIGN}: {name} is not in version 1.0 of the .npy format")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in PLAIN:
            raise Refusal(f"{FOREIGN}: {name} holds {dtype}, and only numbers and text are read")
        limits.check(f"the size of {name}", math.prod(max(size, 1) for size in shape), room)
        if math.prod(shape) * dtype.itemsize != info.file_size - member.tell():
            raise Refusal(f"it is damaged: {name} does not have the size that it declares")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False).astype(
            dtype.newbyteorder("="), copy=False
        )


def _records(text: NDArray[Any]) -> Any:
    try:
        header = json.loads(text.item())
    except RecursionError:
        raise Refusal(f"the header's nesting is over the limit of {limits.NESTING}") from None
    except (TypeError, ValueError):
        raise Refusal(f"{FOREIGN}: its header is not JSON") from None
    if not isinstance(header, dict) or header.get("format") != "statlin":
        raise Refusal(FOREIGN)
    version = header.get("version")
    if not checks.is_whole(version) or header["version"] < 1:
        raise Refusal(f"it is damaged: its format version is {checks.brief(version)}")
    if header["version"] > VERSION:
        raise Refusal(
            f"it has format version {checks.brief(version)}, which is newer than the {VERSION} "
            f"that statlin {statlin.__version__} reads; upgrade statlin"
        )
    return header.get("objects")
