"""The distribution in which stable linear dynamics settle, as a prior."""

import dataclasses
from typing import NamedTuple

import numpy as np

from statlin import gaussian
from statlin.callables.map_functions import MapFunction
from statlin.engine.system import Scope
from statlin.gaussian import Gaussian
from statlin.kernels import maps
from statlin.kernels.maps.callbacks import Callbacks
from statlin.models.building import builder
from statlin.models.building.description import PartDescription
from statlin.models.components import Continuous, Discrete
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import inside

NEEDS = 'prior="stationary" needs'
MARGIN = 1e-13  # a mode that decays by less than this share is only stable by rounding


class _Dynamics(NamedTuple):
    """A x + c + noise of covariance Q: the next state, or the rate of change."""

    A: Array
    c: Array
    Q: Array


def is_asked(prior: object) -> bool:
    if isinstance(prior, str) and prior != "stationary":
        raise TypeError(f'prior must be a Gaussian or "stationary", got {checks.brief(prior)}')
    return isinstance(prior, str)


def state_count(dynamics: Discrete | Continuous) -> int:
    """With no prior to tell it, the dynamics must."""
    checks.check_type("dynamics", dynamics, Discrete, Continuous)
    f = inside(dynamics).function
    if f.spec is not None and f.spec.size is not None:
        return f.spec.size
    if isinstance(f.value, np.ndarray):  # with symbols in it: a matrix, or a list of expressions
        return int(max(f.value.shape))
    raise ValueError(
        f"{NEEDS} linear dynamics, written as a matrix or as SymPy expressions; a callable or a "
        "network is not known to be linear"
    )


def prior_of(dynamics: PartDescription, period: float | None) -> Gaussian:
    """With every input at zero. `period` is the length of a discrete step, if it has one."""
    if not dynamics.is_linear:
        raise ValueError(f"{NEEDS} linear dynamics, but the dynamics f are not linear")
    if not dynamics.is_constant or dynamics.uses("t"):
        raise ValueError(
            f"{NEEDS} dynamics that never change, but f's slope or its noise may depend on the "
            "time, the row, an input or the state"
        )
    is_continuous = dynamics.flow is not None
    mean, cov = _settled(_read(dynamics, period or 1.0), is_continuous)
    if not period and any(
        each.uses("dt") for each in dynamics.functions + dynamics.noise.functions
    ):
        # An exactly discretised process settles alike under steps of any length.
        other_mean, other_cov = _settled(_read(dynamics, 0.5), is_continuous)
        std = np.sqrt(np.diag(cov))
        has_moved = np.abs(other_mean - mean) > 1e-6 * (std + np.abs(mean))
        if has_moved.any() or (np.abs(other_cov - cov) > 1e-6 * np.outer(std, std)).any():
            raise ValueError(f"{NEEDS} the length of a step, which it depends on; give Discrete dt")
    return Gaussian(mean, cov)


def _read(dynamics: PartDescription, dt: float) -> _Dynamics:
    part = builder.as_part("the dynamics f", dataclasses.replace(dynamics, flow=None))
    given = maps.Given(u=np.zeros(len(dynamics.variables.names.inputs)), dt=dt)
    scope = Scope(given, Callbacks(), np.zeros((0, 0)))
    origin = np.zeros(part.size)
    if callable(part.noise):
        varying = MapFunction(part.noise_name, part.noise(scope), scope.callbacks, scope.cov)
        stated = checks.as_covariance(part.noise_name, varying(origin).reshape(part.size, -1))
    else:
        stated = part.noise_matrix
    f, noise = part.build(scope, gaussian.factorised(stated))
    A = MapFunction(part.label, f, scope.callbacks, scope.cov).jacobian(origin)
    return _Dynamics(A, f.value.copy(), noise.cov.copy())


def _settled(dynamics: _Dynamics, is_continuous: bool) -> tuple[Array, Array]:
    """The mean and the covariance."""
    from scipy import linalg

    # In balanced units, so that states of very different sizes keep their digits.
    A, (units, _) = linalg.matrix_balance(dynamics.A, permute=False, separate=True)
    c = dynamics.c / units
    Q = dynamics.Q / np.outer(units, units)
    _refuse_unstable(A, is_continuous)
    if is_continuous:
        mean = np.linalg.solve(-A, c)
        cov = linalg.solve_continuous_lyapunov(A, -Q)
    else:
        mean = np.linalg.solve(np.eye(len(A)) - A, c)
        cov = linalg.solve_discrete_lyapunov(A, Q)
    cov = (cov + cov.T) / 2
    values, vectors = np.linalg.eigh(cov)
    if values[0] < 0:  # by rounding, in directions that no noise reaches
        cov = (vectors * values.clip(0)) @ vectors.T
    return mean * units, cov * np.outer(units, units)


def _refuse_unstable(A: Array, is_continuous: bool) -> None:
    values = np.linalg.eigvals(A)
    if is_continuous:
        worst = values.real.max()
        is_stable = worst < -MARGIN * np.abs(A).max()
        fault = f"with the real part {worst:.6g}, which must be below 0"
    else:
        worst = np.abs(values).max()
        is_stable = worst < 1 - MARGIN
        fault = f"of size {worst:.6g}, which must be below 1"
    if not is_stable:
        raise ValueError(
            f"{NEEDS} stable dynamics, but these are unstable: f has an eigenvalue {fault}; give a "
            "Gaussian, with inf for a variance that is unknown"
        )
