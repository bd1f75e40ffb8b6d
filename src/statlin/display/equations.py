"""A model's dynamics, sensors and noise in words and equations. None of its callables is called."""

import numpy as np

from statlin.display import notation
from statlin.display.notation import MOST, Math, name
from statlin.models.component_specs import ComponentSpec
from statlin.models.functions import LinearRow, Python, RightSide, ShownCall
from statlin.models.noise import Noise
from statlin.models.rotation import AXES
from statlin.models.state_space import StateSpace
from statlin.support.facade import inside


def of_part(model: StateSpace, k: int) -> list[Math]:
    """Part 0 is the dynamics, and the sensors follow."""
    spec = inside(model)
    if k == 0:
        change = _rate if spec.components[0].is_continuous else _next
        left = [change(state) for state in spec.names.states]
        for first, stem in zip(spec.names.rotations, spec.rotation_names, strict=True):
            if spec.components[0].is_continuous:  # these are not the rotation vector's rates
                left[first : first + 3] = [notation.words(f"{stem}'s rate about {a}") for a in AXES]
    else:
        left = [name(output) for output in spec.outputs_of(k, spec.declared_size(k) or 1)]
    function = spec.functions[k]
    sides = function.equations(spec.names) if len(left) <= MOST else None
    if sides is None:
        left = [notation.joined(left)]
        right = [_summary(function.summary(spec.names))]
    else:
        right = [_right_side(side) for side in sides]
    lead = notation.words("measured ") if k else Math("", "")
    return [
        Math(f"{lead.text}{a.text} = {b.text}", f"{lead.latex}{a.latex} &= {b.latex}")
        for a, b in zip(left, right, strict=True)
    ]


def _rate(state: str) -> Math:
    return Math(f"d({state})/dt", rf"\tfrac{{d}}{{dt}}\,{name(state).latex}")


def _next(state: str) -> Math:
    return Math(f"next {state}", f"{{{name(state).latex}}}^{{+}}")


def _right_side(side: RightSide) -> Math:
    if isinstance(side, LinearRow):
        return notation.combination(side.coefficients, side.names)
    return notation.expression(side)


def _summary(summary: ShownCall | str) -> Math:
    if isinstance(summary, ShownCall):
        return notation.call(summary.name, summary.arguments)
    return notation.words(summary)


def of_symbols(component: ComponentSpec) -> list[tuple[str, str]]:
    """A label and a value for each noise symbol. Those with one variance share a line."""
    by_value: dict[str, list[str]] = {}
    for symbol, variance in component.symbols.variances.items():
        by_value.setdefault(notation.expression(variance).text, []).append(symbol)
    kind = "density" if component.is_continuous else "variance"
    return [(f"{kind} of {notation.listing(names)}", value) for value, names in by_value.items()]


def of_noise(noise: Noise) -> str:
    if isinstance(noise.function, Python):
        return _summary(noise.function.call).text
    if noise.varies_by_row:
        return f"a {noise.size} by {noise.size} matrix for each row"
    entries = noise.entries
    assert entries is not None

    def show(entry: float) -> str:
        is_number = noise.numbers is not None
        return notation.number(entry) if is_number else notation.expression(entry).text

    if entries.ndim == 2 and np.count_nonzero(entries) == np.count_nonzero(np.diagonal(entries)):
        entries = np.diagonal(entries)
    if entries.size == 1:
        return show(entries.item())
    if entries.ndim == 1:
        return f"diag({notation.listing([show(item) for item in entries])})"
    if entries.size > MOST:
        diagonal = notation.listing([show(item) for item in np.diagonal(entries)])
        return f"a full matrix with the diagonal {diagonal}"
    rows = [f"[{', '.join(map(show, row))}]" for row in entries]
    return f"[{', '.join(rows)}]"
