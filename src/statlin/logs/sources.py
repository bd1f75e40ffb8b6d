"""Tells the kinds of file apart by their content, and opens text and Parquet files."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import chain, islice
from types import ModuleType
from typing import IO, TYPE_CHECKING

import numpy as np

from statlin.logs import body, layout, matlab, splitting, workbooks
from statlin.logs.request import RawTable, Request

if TYPE_CHECKING:
    import pandas as pd

BLOCK = 2**20
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
CODE_PAGES = ["cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gbk", "cp949", "cp950"]
NOT_WESTERN = rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]|[a-z][\xb3\xb9\x9f\xbf][a-z]|\x9c[\xe6cnl]"
PACKINGS: dict[bytes, ModuleType] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}


def read_table(request: Request, progress: Callable[[float], None]) -> RawTable:
    with request.path.open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        start = file.read(128)
        file.seek(0)
        if start.startswith(b"PK\x03\x04"):
            return workbooks.read(file, request)
        if matlab.is_mat(start, request):
            return _from_frame(*matlab.read(file, request), request)
        if request.sheet is not None:
            raise request.error(f"it is no workbook, so it has no sheet {request.sheet!r}")
        if start.startswith(b"PAR1"):
            return _parquet(file, request)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise request.error("it is an old or encrypted workbook; save it as .xlsx or CSV")
        packing = next((p for mark, p in PACKINGS.items() if start.startswith(mark)), None)
        try:
            stream = packing.open(file) if packing else file
            return _text(stream, request, lambda: progress(file.tell() / size))
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
            raise request.error(f"it cannot be unpacked: {error}") from None


def _text(file: IO[bytes], request: Request, tick: Callable[[], None]) -> RawTable:
    encoding = request.encoding or _encoding(file, request)
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding named {encoding!r}") from None

    def blocks() -> Iterator[list[str]]:
        while block := text.readlines(BLOCK):
            tick()
            # Loggers leave NULs and end-of-file marks, and joined files have marks inside them.
            if re.search("[\0\x1a\ufeff]", "".join(block)):
                block = [re.sub("[\0\x1a\ufeff]", "", line) for line in block]
            yield block

    lines = chain.from_iterable(blocks())
    with text:
        try:
            sample = list(islice(lines, body.SAMPLE))
            if not "".join(sample).strip():
                raise request.error("it is empty")
            _refuse_other_formats(sample, request)
            splitter = splitting.choose(sample, request)
            between = splitting.NAMES.get(splitter.separator, request.separator)
            request.note(
                f"{encoding} text, " + (f"separated by {between}" if between else "unsplit")
            )
            rows = splitter.rows(chain(sample, lines), request)
            return body.gather(rows, request, splitter.separator)
        except UnicodeError as error:
            raise request.error(
                f"it is not {encoding} text ({getattr(error, 'reason', error)}); "
                f"name its encoding with {request.spell('encoding', ...)}"
            ) from None


def _refuse_other_formats(sample: list[str], request: Request) -> None:
    start = "".join(sample[:20])
    if start.startswith("# Created by Octave") and (
        "# columns: 1\n" in sample or "".join(sample).count("# name: ") > 1
    ):
        raise request.error("it lists Octave's variables, and is no table; save it with -v7")
    if len(re.findall("[\x01-\x08\x0e-\x19]", start)) > 2:
        raise request.error("it is not a text file, nor an .xlsx, .mat or Parquet file")
    if re.match(r'\s*(\[?\s*\{\s*"|\[\s*\[|<\?xml|<!DOCTYPE|<html)', start, re.IGNORECASE):
        raise request.error("it is JSON, XML or HTML, not a table; export it as CSV")


def _encoding(file: IO[bytes], request: Request) -> str:
    start = file.read(4096)
    for mark, name in MARKS.items():
        if start.startswith(mark):
            return name
    even = start[::2].count(0)
    odd = start[1::2].count(0)
    if abs(even - odd) > len(start) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    file.seek(0)
    while block := file.read(BLOCK) + file.readline():
        try:
            block.decode()
        except UnicodeDecodeError:
            return _code_page(block, request)
    return "utf-8"


def _code_page(block: bytes, request: Request) -> str:
    """A few signs such as ° and ä are too little for a detector, and are Western as a rule."""
    from charset_normalizer import from_bytes

    words = b" ".join(dict.fromkeys(re.findall(rb"[^,;\t\r\n]*[\x80-\xff][^,;\t\r\n]*", block)))
    found = "cp1252"
    if re.search(NOT_WESTERN, words):
        best = from_bytes(words[:20_000], cp_isolation=CODE_PAGES).best()
        found = best.encoding if best else "latin-1"
    request.note(f"if names look garbled, give {request.spell('encoding', ...)}")
    return found


def _is_whole(column: pd.Series) -> bool:
    import pandas as pd

    return bool(pd.api.types.infer_dtype(column) == "integer")


def _parquet(file: IO[bytes], request: Request) -> RawTable:
    pyarrow = request.extra("pyarrow", "parquet")
    try:
        frame = (
            import_module("pyarrow.parquet").read_table(file).to_pandas(integer_object_nulls=True)
        )
    except (pyarrow.ArrowException, OSError) as error:
        raise request.error(f"it is a damaged Parquet file: {error}") from None
    is_counted = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    request.note("a Parquet file")
    return _from_frame(frame.reset_index(drop=is_counted, allow_duplicates=True), True, request)


def _from_frame(frame: pd.DataFrame, is_named: bool, request: Request) -> RawTable:
    import pandas as pd

    request.place = "row"
    if frame.empty:
        raise request.error("it is empty")
    columns = {}
    for k, name in enumerate(layout.distinct([str(name) for name in frame.columns])):
        column = frame.iloc[:, k]
        if column.dtype.kind in "Mm":
            columns[name] = pd.Index(column)
        elif column.dtype.kind in "iu" and not column.hasnans:
            columns[name] = column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype))
        elif column.dtype.kind == "f" or (
            _is_whole(column) and not column.dropna().abs().max() > 2**53
        ):
            columns[name] = column.astype(float).to_numpy()
        else:
            texts = column.astype(object).map(str, na_action="ignore")
            columns[name] = texts.to_numpy(object, na_value=np.nan)  # pd.NA cannot be compared
    lines = np.arange(1, len(frame) + 1)
    table = RawTable(columns, lines, {}, is_named, request.decimal or ".")
    return table.rows(~np.isin(lines, list(request.skipped))) if request.skipped else table
