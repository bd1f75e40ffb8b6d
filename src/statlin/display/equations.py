"""A model's dynamics, sensors and noise in words and equations. None of its callables is called."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from statlin.display import notation
from statlin.display.notation import MOST, Math, name
from statlin.models.components import Continuous
from statlin.models.functions import Formulas, Matrices, Python
from statlin.models.networks.bnn import BNN
from statlin.models.noise import Noise
from statlin.models.state_space import StateSpace


def of_part(model: StateSpace, k: int) -> list[Math]:
    """Part 0 is the dynamics, and the sensors follow."""
    states = model._names.states
    if k == 0:
        is_flow = isinstance(model.dynamics, Continuous)
        left = [_rate(state) if is_flow else _next(state) for state in states]
    else:
        left = [name(output) for output in model._outputs(k, model._declared_size(k) or 1)]
    right = _right_sides(model, k) if len(left) <= MOST else None
    if right is None:
        left, right = [notation.joined(left)], [_summary(model, k)]
    lead = notation.words("measured ") if k else Math("", "")
    return [
        Math(f"{lead.text}{a.text} = {b.text}", f"{lead.latex}{a.latex} &= {b.latex}")
        for a, b in zip(left, right, strict=True)
    ]


def _rate(state: str) -> Math:
    return Math(f"d({state})/dt", rf"\tfrac{{d}}{{dt}}\,{name(state).latex}")


def _next(state: str) -> Math:
    return Math(f"next {state}", f"{{{name(state).latex}}}^{{+}}")


def _right_sides(model: StateSpace, k: int) -> list[Math] | None:
    function, writing = model._pieces[k]._function, model._writings[k]
    if isinstance(writing, Formulas):
        written = function.values() if isinstance(function, Mapping) else writing.expressions
        return [notation.expression(item) for item in written]
    if isinstance(writing, Matrices) and not (writing.varies_by_row or isinstance(function, BNN)):
        matrix = writing.A if writing.B is None else np.hstack([writing.A, writing.B])
        return [notation.combination(row, model._names.states + model.inputs) for row in matrix]
    return None


def _summary(model: StateSpace, k: int) -> Math:
    function, writing = model._pieces[k]._function, model._writings[k]
    if isinstance(writing, Python):
        return notation.call(_label(writing), ("x", *writing.asks))
    if isinstance(function, BNN):
        return notation.call(f"BNN{list(function.sizes)}", model._names.states + model.inputs)
    if writing.holds_weights:
        return notation.call("network", model.inputs)
    if isinstance(writing, Matrices):
        varying = " for each row" * writing.varies_by_row
        return notation.words(f"a {writing.size} by {writing.A.shape[-1]} matrix{varying}")
    return notation.call("expressions", sorted(writing.symbols))


def _label(writing: Python) -> str:
    label = str(getattr(writing.function, "__name__", "<lambda>"))
    return "callable" if label == "<lambda>" else label


def of_noise(noise: Noise) -> str:
    writing = noise.writing
    if isinstance(writing, Python):
        return notation.call(_label(writing), ("x", *writing.asks)).text
    if noise.varies_by_row:
        return f"a {noise.size} by {noise.size} matrix for each row"
    entries: Any = noise.numbers
    show: Any = notation.number
    if isinstance(writing, Formulas):
        entries = np.array(writing.expressions, dtype=object).reshape(noise.shape)
        show = lambda item: notation.expression(item).text  # noqa: E731
    if entries.ndim == 2 and np.count_nonzero(entries) == np.count_nonzero(np.diagonal(entries)):
        entries = np.diagonal(entries)
    if entries.size == 1:
        return str(show(entries.item()))
    if entries.ndim == 1:
        return f"diag({notation.listing([show(item) for item in entries])})"
    if entries.size > MOST:
        diagonal = notation.listing([show(item) for item in np.diagonal(entries)])
        return f"a full matrix with the diagonal {diagonal}"
    return f"[{', '.join('[' + ', '.join(map(show, row)) + ']' for row in entries)}]"
