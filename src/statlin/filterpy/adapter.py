"""A model as filterpy's filters call it."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from statlin import gaussian, rules
from statlin.filterpy.conventions import flat_outputs, flat_state, like
from statlin.filterpy.maps import PartMap
from statlin.gaussian import Gaussian
from statlin.models.networks.bnn import BNN
from statlin.models.state_space import StateSpace
from statlin.rules import Linearization, Rule
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array


class Adapter:
    """A model inside filterpy's own filters. `kf`, `ekf` and `ukf` make one that is ready to run.

    model: any `StateSpace`; or a `BNN`, whose weights become the state, and its input `u`.
    dt: the length of a step. By default the model's own, or else 1.
    R, drift: for a BNN, as in `BNN.as_state_space`.

    `fx`, `hx`, `HJacobian` and the residuals also serve a filter that you set up yourself. They
    take x flat or as a column, and answer in kind. An adapter belongs to one thread.
    """

    def __init__(
        self, model: StateSpace | BNN, *, dt: float | None = None, R: Any = None, drift: float = 0
    ) -> None:
        checks.check_type("model", model, StateSpace, BNN)
        if isinstance(model, BNN):
            if R is None:
                raise TypeError("R must be given with a BNN: the variance of its targets' noise")
            model = model.as_state_space(R=R, drift=drift)
        elif R is not None or drift:
            raise TypeError("R and drift go with a BNN; a StateSpace has its own noise")
        self.model = model
        self._size = len(model.prior.mean)
        self._period = getattr(model.dynamics, "dt", None)
        self.dt = self._step((self._period or 1.0) if dt is None else dt)

    def kf(self, *, rule: Rule | None = None) -> Any:
        """A `KalmanFilter` whose F and H come from `rule`, `Taylor` by default, at each step."""
        return _hosts().Linearized(self, rules.Taylor() if rule is None else rules.as_rule(rule))

    def ekf(self) -> Any:
        """An `ExtendedKalmanFilter`, whose `update` needs only z."""
        return _hosts().Extended(self)

    def ukf(self, *, points: Any = None) -> Any:
        """An `UnscentedKalmanFilter`. The default `points` are those of our `UKF`."""
        return _hosts().Unscented(self, points)

    def fx(
        self, x: ArrayLike, dt: float | None = None, u: Any = None, t: float = 0, row: int = 0
    ) -> Array:
        """The state one step after time t, with any network at its mean weights."""
        state = self._state(x)
        moved = self._dynamics(rules.Taylor(), u, t, dt, row).value(state)
        return like(x, np.concatenate([moved, state[len(moved) :]]))

    def hx(self, x: ArrayLike, u: Any = None, t: float = 0, row: int = 0) -> Array:
        """All sensors' outputs, side by side."""
        state = self._state(x)
        sensors = self._sensors(rules.Taylor(), u, t, row)
        return like(x, np.concatenate([sensor.value(state) for sensor in sensors]))

    def HJacobian(self, x: ArrayLike, u: Any = None, t: float = 0, row: int = 0) -> Array:
        """The slope of `hx`, of shape (outputs, states)."""
        return self._measurement(Gaussian(self._state(x), 0.0), rules.Taylor(), u, t, row).H

    def residual_x(self, a: ArrayLike, b: ArrayLike) -> Array:
        """a − b for two states, with angles wrapped."""
        pair = flat_state(self.model, "a", a), flat_state(self.model, "b", b)
        return like(b, _difference(*pair, self._size, list(self.model._angles)))

    def residual_z(self, a: ArrayLike, b: ArrayLike) -> Array:
        """a − b for two measurements, with angles wrapped."""
        pair = flat_outputs(self.model, a), flat_outputs(self.model, b)
        return like(b, _difference(*pair, self.model._system.outputs, self._output_angles))

    def __repr__(self) -> str:
        return f"Adapter({self.model!r}, dt={self.dt:g})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it remembers nothing between calls, and Saver copies it at every step

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_maps"}

    @cached_property
    def _maps(self) -> list[tuple[Rule, list[PartMap]]]:
        return []

    @cached_property
    def _output_angles(self) -> list[int]:
        model = self.model
        system = self.model._system
        return [
            system.columns(k).start + angle
            for k, part in enumerate(system.sensors)
            for angle in model._check_size(k + 1, part.size)
        ]

    def _under(self, rule: Rule) -> list[PartMap]:
        """The dynamics and then the sensors. A user's rule need not be hashable."""
        for known, found in self._maps:
            if known == rule:
                return found
        found = [PartMap(self.model._system, part, rule) for part in self.model._parts]
        self._maps.append((rule, found))
        return found

    def _state(self, x: Any) -> Array:
        return checks.as_vector("x", flat_state(self.model, "x", x), self._size)

    def _step(self, dt: Any) -> float:
        step = self.dt if dt is None else checks.as_number("dt", dt, above=0)
        if self._period and abs(step / self._period - 1) > 1e-9:
            raise ValueError(f"dt must be the model's own step of {self._period}, got {step}")
        return step

    def _dynamics(self, rule: Rule, u: Any, t: float, dt: Any, row: int) -> PartMap:
        return self._under(rule)[0].at(u, t, self._step(dt), row)

    def _sensors(self, rule: Rule, u: Any, t: float, row: int) -> list[PartMap]:
        return [sensor.at(u, t, self.dt, row) for sensor in self._under(rule)[1:]]

    def _transition(self, at: Gaussian, dynamics: PartMap) -> Linearization:
        """One step of the whole state, in which constants and weights stay where they are."""
        H, b, Omega = dynamics.linearize(at)
        resting = self._size - len(H)
        F = np.vstack([H, np.eye(resting, self._size, len(H))])
        return Linearization(F, np.pad(b, (0, resting)), np.pad(Omega, (0, resting)))

    def _step_noise(self, x: Array, dynamics: PartMap) -> Array:
        Q = dynamics.noise(x)
        drift = np.diag(self.model._system.drift * dynamics.given.dt)
        return np.asarray(np.pad(Q, (0, self._size - len(Q))) + drift)

    def _measurement(self, at: Gaussian, rule: Rule, u: Any, t: float, row: int) -> Linearization:
        from scipy.linalg import block_diag

        H, b, Omega = zip(*(s.linearize(at) for s in self._sensors(rule, u, t, row)), strict=True)
        return Linearization(np.vstack(H), np.concatenate(b), block_diag(*Omega))


def _difference(a: Any, b: Any, size: int, angles: list[int]) -> Array:
    change = checks.as_vector("a", a, size) - checks.as_vector("b", b, size)
    change[angles] = gaussian.wrap(change[angles])
    return change


def _hosts() -> Any:
    from statlin.filterpy import hosts

    return hosts
