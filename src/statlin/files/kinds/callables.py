"""Python callables. A file holds a few of their answers, by which `load` knows them again."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from statlin.files.limits import Refusal
from statlin.files.objects import Fields, register, shaped
from statlin.kernels import maps
from statlin.models.functions import Python
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.checks import Array

TOLERANCE = 1e-7  # another machine's libraries may round differently


class Mismatch(Refusal):
    def __init__(self, how: str) -> None:
        super().__init__(f"the model given is not the one that was saved: {how}")


class LeftOut(NamedTuple):
    """Stands where a callable was."""


class Found(NamedTuple):
    function: Callable[..., Any]
    writing: Python
    label: str


def in_model(model: StateSpace) -> Iterator[tuple[tuple[int, str], Found]]:
    """Each callable, by its part (0 for the dynamics, then the sensors) and its argument's name."""
    for k, piece in enumerate(model._pieces):
        label, noise = model._label(k), piece._noise
        if isinstance(writing := piece._writing, Python):
            yield (k, "h" if k else "f"), Found(writing.function, writing, label)
            if writing.jacobian is not None:
                yield (k, "jacobian"), Found(writing.jacobian, writing, f"the jacobian of {label}")
        if isinstance(writing := noise.writing, Python):
            yield (k, noise.name), Found(writing.function, writing, f"{noise.name} of {label}")


def probes(model: StateSpace) -> list[Fields]:
    """What each callable returns at two points near the prior, where it answers repeatably."""
    size, width = len(model._names.states), len(model.inputs)
    mean, std = model.prior.mean[:size], model.prior.std[:size]
    reach, found = np.where(np.isfinite(std) & (std > 0), std, 1.0), []
    for (part, argument), held in in_model(model):
        for step in (0.013, 0.7):
            at: Fields = {
                "x": mean + step * reach * np.cos(np.arange(size)),
                "u": step * (1.5 + np.sin(np.arange(width))),
                "t": step,
                "dt": getattr(model.dynamics, "dt", None) or step / 8,
            }
            value, again = (_answer(model, held, argument, **at) for _ in range(2))
            if value is not None and _agree(again, value):
                found.append({"part": part, "argument": argument, "at": at, "value": value})
    return found


def check(model: StateSpace, saved: list[Fields]) -> None:
    held = dict(in_model(model))
    for probe in saved:
        found, argument = held[probe["part"], probe["argument"]], probe["argument"]
        value = _answer(model, found, argument, **probe["at"])
        if not _agree(value, shaped("value", probe["value"], None)):
            answer = "fails" if value is None else f"returns {checks.brief(value.tolist())}"
            raise Mismatch(
                f"at x = {checks.brief(probe['at']['x'].tolist())}, {found.label} {answer}, but "
                f"the saved one returned {checks.brief(probe['value'].tolist())}"
            )


def _answer(
    model: StateSpace, found: Found, argument: str, x: Any, u: Any, t: float, dt: float
) -> Array | None:
    given = maps.Given(u=shaped("u", u, len(model.inputs)), t=t, dt=dt)
    function = found.writing.bind(model._names, given, of_jacobian=argument == "jacobian")
    try:
        with np.errstate(all="ignore"):
            return checks.as_array(argument, function(x), finite=False).ravel()
    except Exception:  # the point is ours, and may lie outside the function's domain
        return None


def _agree(value: Array | None, saved: Array) -> bool:
    if value is None or value.shape != saved.shape:
        return False
    floor = 1e-13 * np.abs(saved[np.isfinite(saved)]).max(initial=0.0)
    return np.allclose(value, saved, rtol=TOLERANCE, atol=floor, equal_nan=True)


register("Callable", LeftOut, lambda _: {}, LeftOut, is_part=True)
