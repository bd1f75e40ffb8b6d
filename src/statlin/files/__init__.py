"""Saving and loading. docs/files.md defines the format, which every later release must open."""

import os
from pathlib import Path
from typing import Any

from statlin.files import archive, objects
from statlin.files.kinds import (  # noqa: F401
    beliefs,
    expressions,
    filters,
    indexes,
    learners,
    models,
    networks,
    plants,
    results,
    sample_filters,
    series,
)
from statlin.files.limits import Refusal
from statlin.models.state_space import StateSpace
from statlin.support import checks, destinations
from statlin.support.printable import visible

__all__ = ["load", "save"]


def save(thing: Any, path: str | os.PathLike[str]) -> None:
    """Write a model, belief, filter, learner, plant or result to one .npz file, atomically.

    A filter or learner is saved in mid-stream, and carries on bit for bit once loaded. Python
    callables are left out, so `load` then needs `model=`. A device or a pipe is written to, and
    so is standard output if `path` is "-".
    """
    target = destinations.named(_checked(path))
    destinations.check(target)
    written = objects.Writer(thing)
    try:
        text = archive.as_text(written.records, written.arrays)
        # Reading it back finds whatever `load` would refuse, while the thing still exists.
        held = [item for item in written.things if isinstance(item, StateSpace)]
        objects.read(written.records, written.arrays, held if any(map(models.lends, held)) else [])
    except Refusal as error:
        raise ValueError(visible(f"cannot save this {type(thing).__name__}: {error}")) from error
    archive.write(target, text, written.arrays)


def load(path: str | os.PathLike[str], *, model: Any = None) -> Any:
    """Read what `save` wrote. Nothing in the file is unpickled or run as code.

    model: supplies the Python callables that the file could not hold. They must return what the
        saved ones did. For a filter or a result, the rest of the model must match too. An IMM
        takes a list of its modes' models.
    """
    source = Path(_checked(path))
    given = [] if model is None else model if isinstance(model, (list, tuple)) else [model]
    for each in given:
        checks.check_type("model", each, StateSpace)
    try:
        return objects.read(*archive.read(source), given)
    except Refusal as error:
        raise ValueError(visible(f"cannot load {source}: {error}")) from error


def _checked(path: object) -> str | os.PathLike[str]:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path must be a file's name, got {checks.brief(path)}")
    return path
