"""What may be in a filter whose series share their covariances.

Sharing is right only if nothing that differs by series can reach a covariance, and if a script
holds all that happens to a mean. So these lists name what is known to be safe. A new option, model
feature or kind of map goes through the ordinary driver until it is added here.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sized
from typing import Any
from weakref import WeakKeyDictionary

from statlin.engine.kalman_engine import KalmanEngine
from statlin.estimators.running.kalman_setup import KalmanSetup
from statlin.kernels import maps
from statlin.kernels.basics.geometry import Space
from statlin.kernels.maps import linear_ode, noisy, sparse
from statlin.kernels.networks import composite, moments
from statlin.support.facade import inside

# Fields that may have any value. All others must be empty, zero, or at their defaults.
RECIPE_FIELDS = {"rule", "is_root", "iterations"}
SYSTEM_FIELDS = {
    "size",
    "states",
    "inputs",
    "drift",
    "reopening",  # which only `adapt` reads
    "varies_by_row",
    "period",
    "needs_even_times",
    "dynamics",
    "sensors",
}
EQUATION_FIELDS = {
    "label",
    "size",
    "is_linear",
    "is_constant",
    "needs",
    "may_need",
    "noise_name",
    "noise_size",
    "noise",
    "build",
    "is_flow",
    "symbols",  # a linear part's slope in them is the same for all, and so are their variances
}
# An integrator is not among them, since its steps depend on the mean.
MAPS = (
    maps.Affine,
    maps.ByRow,
    maps.Formula,
    noisy.Noisy,
    sparse.Sparse,
    linear_ode.Exact,
    composite.Composite,
    composite.Held,
    moments.WeightMap,
)

# A setup never changes, and judging it would be a fifth of a small fleet's cost.
_VERDICTS: WeakKeyDictionary[KalmanSetup, dict[bool, bool]] = WeakKeyDictionary()


def allows_setup(setup: KalmanSetup, has_own_inputs: bool) -> bool:
    """Whether the options and the model may share, as far as shows before an engine is built."""
    verdicts = _VERDICTS.setdefault(setup, {})
    if has_own_inputs not in verdicts:
        verdicts[has_own_inputs] = _judge(setup, has_own_inputs)
    return verdicts[has_own_inputs]


def _judge(setup: KalmanSetup, has_own_inputs: bool) -> bool:
    spec = inside(setup.model)
    system = spec.system
    equations = spec.parts_in_inputs if has_own_inputs else spec.parts
    own = system.states + system.inputs if has_own_inputs else system.states
    return (
        uses_only(setup.recipe, RECIPE_FIELDS)
        and uses_only(system, SYSTEM_FIELDS)
        and system.size == len(system.states)
        and all(each.is_linear and uses_only(each, EQUATION_FIELDS) for each in equations)
        and not any(spec.noise_uses(name) for name in own)
    )


def allows_engine(engine: KalmanEngine) -> bool:
    """Python code, an Omega and a wrapped residual may all depend on the mean."""
    plan = engine.plans[0]
    functions = [step.map for step in (plan.prediction, *plan.updates)]
    return not engine.calls_python and all(
        isinstance(f, MAPS) and not maps.noise_columns(f) and Space.of(f.geometry).is_plain
        for f in functions
    )


def uses_only(thing: object, allowed: Collection[str]) -> bool:
    """Whether a dataclass or named tuple leaves all its other fields unused."""
    for name, default in _defaults(thing):
        if name in allowed:
            continue
        value = getattr(thing, name)
        if _is_blank(default):
            is_unused = _is_blank(value)
        else:
            is_unused = type(value) is type(default) and value == default
        if not is_unused:
            return False
    return True


def _is_blank(value: object) -> bool:
    return len(value) == 0 if isinstance(value, Sized) else not value


def _defaults(thing: Any) -> Iterator[tuple[str, object]]:
    """Each field's name, and its default or None."""
    if not dataclasses.is_dataclass(thing):
        for name in thing._fields:
            yield name, thing._field_defaults.get(name)
        return
    for field in dataclasses.fields(thing):
        yield field.name, None if field.default is dataclasses.MISSING else field.default
