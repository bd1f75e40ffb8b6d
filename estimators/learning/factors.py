"""Where each factor on the noise lies in a fit's `scales`.

Part after part, there is one for each variance of its Q or R, and then one for each noise symbol.
"""

from typing import NamedTuple

from statlin.models.state_space import StateSpace
from statlin.support.facade import inside


class Places(NamedTuple):
    """Of one part's factors."""

    entries: slice
    symbols: slice


def places(model: StateSpace) -> list[Places]:
    spec = inside(model)
    found = []
    start = 0
    for size, component in zip(spec.sizes, spec.components, strict=True):
        middle = start + size
        stop = middle + len(component.symbols.names)
        found.append(Places(slice(start, middle), slice(middle, stop)))
        start = stop
    return found


def count(model: StateSpace) -> int:
    return int(places(model)[-1].symbols.stop)


def of_dynamics(model: StateSpace) -> slice:
    return slice(places(model)[0].symbols.stop)
