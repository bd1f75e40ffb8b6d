"""Runs any rule from Python, and checks what it answers."""

import numpy as np

from statlin import gaussian
from statlin.callables.map_functions import MapFunction
from statlin.gaussian import Gaussian
from statlin.rules.protocol import Linearization, Rule
from statlin.support import checks


def apply(rule: Rule, function: MapFunction, at: Gaussian) -> Linearization:
    """Run any rule on a model's map, and check what it returns."""
    function.has_given_omega = False
    with function.around(at, 0.0, 0.0):
        answer = rule.linearize(function, at)
        own = 0.0 if function.has_given_omega else function.own_omega(at.mean)
    H, b, Omega = checked(answer, at, len(function.map.value))
    return Linearization(H, b, Omega + own)


def checked(answer: object, at: Gaussian, outputs: int) -> Linearization:
    """What a rule returned, with its shapes checked and its Omega cleared of rounding."""
    size = len(at.mean)
    shapes = {"H": (outputs, size), "b": (outputs,), "Omega": (outputs, outputs)}
    if not isinstance(answer, (tuple, list)) or len(answer) != len(shapes):
        raise TypeError(f"a rule must return (H, b, Omega), got {checks.brief(answer)}")
    H, b, Omega = (
        checks.as_array(f"the rule's {n}", a) for n, a in zip(shapes, answer, strict=True)
    )
    for (name, shape), array in zip(shapes.items(), (H, b, Omega), strict=True):
        if array.shape != shape:
            raise ValueError(f"the rule's {name} must have shape {shape}, got shape {array.shape}")
    # Omega is often a difference of covariances, so judge its rounding against their size.
    std = np.sqrt(np.sum(H @ gaussian.finite_cov(at) * H, axis=1).clip(0) + np.abs(np.diag(Omega)))
    std += 1e-8 * np.abs(H @ at.mean + b) + np.where(std == 0, 1.0, 0.0)
    values, vectors = np.linalg.eigh((Omega + Omega.T) / 2 / np.outer(std, std))
    if values[0] < -1e-6:
        raise ValueError("the rule's Omega must be positive semidefinite, but it is indefinite")
    factor = std[:, None] * vectors * np.sqrt(values.clip(0))
    return Linearization(H, b, factor @ factor.T)
