"""Writes a filter as C.

refusals      what cannot be exported
program       the whole filter: its state, its clock and its updates
parts         the dynamics or one sensor, from its description
networks      a network inside a part
functions     a function with its bounds and rotations, of `expressions` and `tables`
source        gathers the definitions, with those of the templates in `c`, and keeps the used ones

The templates mirror the kernels, and `tests/export` holds the two to each other.
"""

from __future__ import annotations

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import numpy as np

from statlin.estimators.filters.kalman import GaussianFilter
from statlin.export.source import LONGEST_NAME, is_identifier
from statlin.support import checks, destinations
from statlin.support.facade import inside

# With these, <name>_t or <name>.h would be the C library's own.
TAKEN = (
    r"(u_?)?(int|char)(ptr|max|(_fast|_least)?\d+)?|s?size|ptrdiff|wchar|wint|float|double|l*div|"
    r"fpos|time|clock|timer|off|pid|uid|gid|id|key|mode|dev|ino|locale|fenv|register|error|pthread|"
    r"math|std(def|io|lib|int|arg|bool)|strings?|limits|features|errno|assert|signal|endian|alloca"
)


def export_c(
    filter: GaussianFilter,
    folder: str | os.PathLike[str],
    *,
    name: str = "filter",
    dtype: Literal["float64", "float32"] = "float64",
) -> list[Path]:
    """Write a filter as C99 that allocates nothing and needs only libm. Returns the files' paths.

    filter: a `KF`, `EKF`, `DualFilter` or `GaussianFilter` under `Taylor` or `Moments`. The C
        starts from its present state. A dual filter goes on learning.
    folder: where to write <name>.h, <name>.c and <name>_example.c, over any of those names. It is
        made if need be.
    name: an identifier, which starts the name of everything in the header.
    dtype: "float64" or "float32", in which the C holds its numbers and computes.

    What it cannot export, such as a Python callable, is refused before anything is written.

    >>> import tempfile
    >>> kf = sl.KF(sl.random_walk("level", Qc=0.1, R=1, prior=sl.Gaussian(0, 1)))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [path.name for path in sl.export_c(kf, folder, name="tank", dtype="float32")]
    ['tank.h', 'tank.c', 'tank_example.c']
    """
    from statlin.export import program, refusals  # which load SymPy

    if not isinstance(filter, GaussianFilter):
        raise TypeError(
            f"export_c takes a KF, EKF, DualFilter or GaussianFilter, got {type(filter).__name__}"
        )
    _check_name(name)
    is_single = _is_single(dtype)
    target = Path(folder)
    estimator = inside(filter).copy()  # which stands still, whatever other threads do
    refusals.check(estimator)
    texts = program.files(estimator, name, is_single)

    target.mkdir(parents=True, exist_ok=True)
    paths = [target / file for file in texts]
    for path in paths:
        destinations.check(path)
    with ExitStack() as drafts:  # none takes its place until all are written
        for path, text in zip(paths, texts.values(), strict=True):
            drafts.enter_context(destinations.writing(path)).write(text.encode("ascii"))
    return paths


def _check_name(name: str) -> None:
    checks.check_type("name", name, str)
    if not is_identifier(name):
        raise ValueError(
            f"name must be a C identifier of up to {LONGEST_NAME} ASCII letters and digits that "
            f"starts with a letter, with single underscores between them, got {checks.brief(name)}"
        )
    if re.fullmatch(TAKEN, name.lower()):
        raise ValueError(f"name cannot be {name!r}, since C's library has a {name}_t or a {name}.h")


def _is_single(dtype: object) -> bool:
    """NumPy's two types serve as well as their names."""
    if isinstance(dtype, np.dtype) or dtype is np.float32 or dtype is np.float64:
        dtype = np.dtype(dtype).name
    if not isinstance(dtype, str) or dtype not in ("float64", "float32"):
        raise ValueError(f'dtype must be "float64" or "float32", got {checks.brief(dtype)}')
    return dtype == "float32"
