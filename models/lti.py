"""Reads the linear systems of python-control and of scipy.signal."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from statlin.models.components import Continuous, Discrete, Sensor
from statlin.models.names import made_up_inputs
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.hints import NoiseLike

OF_CONTROL = "StateSpace", "TransferFunction"  # which a user's own module `control` would lack


class LinearSystem(NamedTuple):
    """x' = A x + B u and y = C x + D u, where x' is the next state or the rate of change."""

    A: Array
    B: Array
    C: Array
    D: Array
    is_continuous: bool
    dt: float | None  # None too for steps of no stated length
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] | None

    def dynamics(self, Q: NoiseLike) -> Discrete | Continuous:
        B = self.B if self.inputs else None
        if self.is_continuous:
            return Continuous(self.A, Qc=Q, B=B)
        return Discrete(self.A, Q=Q, B=B, dt=self.dt)

    def sensor(self, R: NoiseLike) -> Sensor:
        if not self.D.any():
            return Sensor(self.C, R=R, outputs=self.outputs)
        import sympy  # a sensor's matrix reads only the states

        variables = sympy.Matrix([sympy.Symbol(name) for name in self.states + self.inputs])
        rows = sympy.Matrix(np.hstack([self.C, self.D])) * variables
        names = self.outputs or _numbered("y", len(rows))
        return Sensor(dict(zip(names, rows, strict=True)), R=R)


def read(system: Any) -> LinearSystem:
    """A transfer function gets the states that its own library gives it."""
    # Whoever has such a system has imported its library.
    control = sys.modules.get("control")
    signal = sys.modules.get("scipy.signal")
    labels: Sequence[Sequence[str]] = (), (), ()
    if signal and isinstance(system, (signal.lti, signal.dlti)):
        space = system.to_ss()
        dt = system.dt or 0
    elif control and isinstance(system, tuple(getattr(control, name, ()) for name in OF_CONTROL)):
        space = control.ss(system)
        dt = space.dt
        labels = space.state_labels, space.input_labels, space.output_labels
    else:
        raise TypeError(
            "system must be a state space or transfer function of python-control or of "
            f"scipy.signal, got {checks.brief(system)}"
        )
    A, B, C, D = (checks.as_array(f"the system's {name}", getattr(space, name)) for name in "ABCD")
    if not len(A):
        raise ValueError("the system is a plain gain, with no state to estimate")
    if dt is None:
        raise ValueError(
            "the system's dt is None; make it 0 for continuous time, or a step's length"
        )
    states, inputs, outputs = map(_own_names, "xuy", labels)
    return LinearSystem(
        A,
        B,
        C,
        D,
        is_continuous=dt == 0,
        dt=None if dt is True or dt == 0 else float(dt),
        states=states or tuple(f"x{k}" for k in range(len(A))),
        inputs=inputs or made_up_inputs(B.shape[1]),
        outputs=outputs or None,
    )


def _own_names(stem: str, labels: Sequence[str]) -> tuple[str, ...]:
    """None of those that python-control makes up, such as x[0]."""
    are_made_up = all(label == f"{stem}[{k}]" for k, label in enumerate(labels))
    return () if are_made_up else tuple(labels)


def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if count == 1 else tuple(f"{stem}{k}" for k in range(count))
