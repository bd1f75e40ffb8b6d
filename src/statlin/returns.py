"""Takes in what a user's function returns, with nothing lost or misread."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from statlin import checks
from statlin.checks import Array

Labels = Sequence[tuple[str, ...]]  # the names along each axis, as far as there are any
CHECK_EVERY = 256  # calls
RANDOM = (
    "{name} gave two different answers to the same arguments, so it is random or keeps a state, "
    "and the estimate cannot be trusted; leave the noise out of it, and state that in Q or R"
)


def as_numbers(name: str, result: Any, labels: Labels = ()) -> Array:
    """Masked and missing entries become NaN, and what pandas has labelled is put in order."""
    if type(result) is np.ndarray and result.dtype.kind in "fiub":
        return result
    items = result if type(result) in (list, tuple) else (result,)
    if all(isinstance(item, (float, int, np.floating)) for item in items):
        return np.asarray(result, dtype=np.float64)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(result, (pandas.Series, pandas.DataFrame)):
        places = [_places(name, *pair) for pair in zip(result.axes, labels, strict=False)]
        result = result.iloc[tuple(places)].to_numpy(na_value=np.nan)
    try:
        return checks.as_array(name, result, finite=False)
    except TypeError:
        raise TypeError(f"{name} must return real numbers, got {checks.brief(result)}") from None


def _places(name: str, axis: Any, names: tuple[str, ...]) -> list[int]:
    """Where each name is among an axis's labels. Labels that name nothing of ours keep order."""
    found = [getattr(label, "name", label) for label in axis]
    if set(found).isdisjoint(names):
        return list(range(len(found)))
    if len(found) != len(names) or set(found) != set(names):
        raise ValueError(
            f"{name} must return the labels {checks.listed(names)}, got {checks.listed(found)}"
        )
    return [found.index(each) for each in names]


def store(name: str, target: Array, result: Any, labels: Labels = ()) -> None:
    """Write what a user's function returned, which must have the target's shape.

    Only axes of length one may be left out, as in a number for a single output.
    """
    if target.ndim == 2 and len(target) == 1 and labels and np.ndim(result) == 1:
        labels = labels[1:]
    array = as_numbers(name, result, labels)
    if array.shape != target.shape:
        if array.ndim > target.ndim or array.squeeze().shape != target.squeeze().shape:
            raise ValueError(f"{name} must return shape {target.shape}, got shape {array.shape}")
        array = array.reshape(target.shape)
    target[...] = array


def repeating(name: str, evaluate: Callable[[], None], target: Array) -> Callable[[], None]:
    """`evaluate`, which writes `target`, now and then done twice to see that it is not random."""
    calls, due = 0, 1

    def watched() -> None:
        nonlocal calls, due
        evaluate()
        calls += 1
        if calls < due:
            return
        due += min(7 * due, CHECK_EVERY)
        first = target.copy()
        evaluate()
        if not np.allclose(target, first, rtol=1e-12, atol=0, equal_nan=True):
            due = calls + CHECK_EVERY
            checks.warn(RANDOM.format(name=name))
        target[...] = first

    return watched
