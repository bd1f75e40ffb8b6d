"""Python callables. A file holds a few of their answers, by which `load` knows them again."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from statlin.files import limits
from statlin.files.limits import Refusal
from statlin.files.objects import Fields, Loaded, register, shaped
from statlin.kernels import maps
from statlin.kernels.basics.bounds import Bounds
from statlin.models.component_specs import PythonArgument
from statlin.models.functions import UserFunction
from statlin.models.model_spec import ModelSpec
from statlin.models.noise import ScaledNoise
from statlin.support import checks
from statlin.support.checks import Array

TOLERANCE = 1e-7  # another machine's libraries may round differently


class Mismatch(Refusal):
    def __init__(self, how: str) -> None:
        super().__init__(f"the model given is not the one that was saved: {how}")


class LeftOut(NamedTuple):
    """Stands where a callable was."""

    factors: tuple[Array, ...] = ()  # on a noise's variances, from each `learn` in turn

    @classmethod
    def of(cls, function: object) -> "LeftOut":
        if not isinstance(function, ScaledNoise):
            return cls()
        return cls((*cls.of(function.function).factors, np.diagonal(function.factors)))

    def filled(self, name: str, lent: UserFunction) -> UserFunction:
        """The saved callable, from the user's own or from any that `learn` made of it."""
        function = users_own(lent)
        if self.factors and name not in ("Q", "Qc", "R"):
            raise ValueError(f"only a noise has factors, but {name} has some")
        for factors in self.factors:
            function = ScaledNoise(name, function, factors)
        return function


def users_own(function: UserFunction) -> UserFunction:
    return users_own(function.function) if isinstance(function, ScaledNoise) else function


def _write(left_out: LeftOut) -> Fields:
    return {"factors": left_out.factors} if left_out.factors else {}


def _read(factors: Loaded = ()) -> LeftOut:
    limits.check("the number of factors on a noise", len(factors), limits.NESTING)
    for each in factors:
        size = len(shaped("factors", each, None))
        checks.check_size(f"a noise of size {size}", size**2, "no filter could run it")
        checks.as_covariance("factors", each)
    return LeftOut(tuple(factors))


def in_model(model: ModelSpec) -> Mapping[tuple[int, str], PythonArgument]:
    """Each callable, by its part (0 for the dynamics, then the sensors) and its argument's name."""
    return {(part, argument.name): argument for part, argument in model.callables()}


def probes(model: ModelSpec) -> list[Fields]:
    """What each callable returns at two points near the prior, where it answers repeatably."""
    size = len(model.names.states)
    mean = model.prior.mean[:size]
    std = model.prior.std[:size]
    reach = np.where(np.isfinite(std) & (std > 0), std, 1.0)
    bounds = Bounds.among(model.names.states, model.bounds)
    found = []
    for part, argument in model.callables():
        for step in (0.013, 0.7):
            at: Fields = {
                "x": bounds.clipped(mean + step * reach * np.cos(np.arange(size))),
                "u": step * (1.5 + np.sin(np.arange(len(model.inputs)))),
                "t": step,
                "dt": model.components[0].dt or step / 8,
            }
            value = _answer(model, argument, **at)
            again = _answer(model, argument, **at)
            if value is not None and _agree(again, value):
                found.append({"part": part, "argument": argument.name, "at": at, "value": value})
    return found


def check(model: ModelSpec, saved: list[Fields]) -> None:
    """Refuse a model whose callables do not answer as the saved ones did."""
    held = in_model(model)
    for probe in saved:
        argument = held[probe["part"], probe["argument"]]
        value = _answer(model, argument, **probe["at"])
        if not _agree(value, shaped("value", probe["value"], None)):
            label = _label(model.label(probe["part"]), argument.name)
            answer = "fails" if value is None else f"returns {checks.brief(value.tolist())}"
            raise Mismatch(
                f"at x = {checks.brief(probe['at']['x'].tolist())}, {label} {answer}, but "
                f"the saved one returned {checks.brief(probe['value'].tolist())}"
            )


def _label(part: str, argument: str) -> str:
    if argument in ("f", "h"):
        return part
    return f"the jacobian of {part}" if argument == "jacobian" else f"{argument} of {part}"


def _answer(
    model: ModelSpec, argument: PythonArgument, x: Loaded, u: Loaded, t: float, dt: float
) -> Array | None:
    given = maps.Given(u=shaped("u", u, len(model.inputs)), t=t, dt=dt)
    function = argument.spec.bind(model.names, given, of_jacobian=argument.name == "jacobian")
    try:
        with np.errstate(all="ignore"):
            return checks.as_array(argument.name, function(x), finite=False).ravel()
    except Exception:  # the point is ours, and may lie outside the function's domain
        return None


def _agree(value: Array | None, saved: Array) -> bool:
    if value is None or value.shape != saved.shape:
        return False
    floor = 1e-13 * np.abs(saved[np.isfinite(saved)]).max(initial=0.0)
    return np.allclose(value, saved, rtol=TOLERANCE, atol=floor, equal_nan=True)


register("Callable", LeftOut, _write, _read, is_part=True)
