"""A design is a linear model, the networks to add to it, and how to train them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from statlin import gaussian
from statlin.estimators.dual import tempering
from statlin.estimators.dual.polish import Polisher, persistence
from statlin.estimators.filters.presets import EKF
from statlin.estimators.identification import linear_models as linear
from statlin.estimators.identification.linear_models import LinearModel
from statlin.estimators.identification.plant_records import PlantRecord, Units, length
from statlin.gaussian import Gaussian
from statlin.models.augment import JointModel, augment
from statlin.models.components import Discrete, Sensor
from statlin.models.state_space import StateSpace
from statlin.models.unknown_function import UnknownFunction
from statlin.support import checks
from statlin.support.caching import cached_property
from statlin.support.checks import Array, StepError
from statlin.support.facade import inside

SLACK = 1e-4  # Q over R. Any more, and the result predicts one step well but cannot simulate
FEWEST_PASSES = 4
ROUND = 10  # polishing steps between two estimates of how many rows count as one
HIGHEST = 8  # order tried for one output; each further output adds two


class Networks(NamedTuple):
    """The networks of a design, in standardised units."""

    noise: float  # the least sensor noise that the passes assume
    width: float  # the networks' input_scale: wider bends more gently, and extrapolates better
    state_scale: float | Array  # of the network that corrects the dynamics
    output_scale: float = 0.0  # of a second network, in the sensor
    state_units: int = 8
    output_units: int = 4
    activation: str = "gelu"


GENTLE = Networks(noise=0.02, width=2.0, state_scale=0.2, output_scale=2.0)


@dataclass(frozen=True, eq=False)
class Design:
    """What one member is trained from."""

    linear: LinearModel
    networks: Networks | None
    inputs: Units
    outputs: Units

    @cached_property
    def noise(self) -> Array:
        """What the best one-step prediction leaves over bounds the sensor's noise from above."""
        return np.maximum(self.linear.noise, self.networks.noise if self.networks else 1e-6)

    @property
    def disturbance(self) -> Array:
        """Q, while it is trained."""
        reach = np.diag(self.linear.disturbance) / np.mean(self.linear.noise**2)
        return np.asarray(SLACK * np.mean(self.noise**2) * reach)

    @cached_property
    def physics(self) -> StateSpace:
        """The linear model in the data's own units, with a parameter for each correction."""
        import sympy

        n = self.linear.order
        r = len(self.inputs.mean)
        m = len(self.outputs.mean)
        x = sympy.symbols(f"x:{n}")
        u = sympy.symbols("u," if r == 1 else f"u:{r}")
        extra = sympy.symbols(f"correction:{n} output_correction:{m}", seq=True)
        z = self.linear.M @ np.array([*x, *self.inputs.standard(np.array(u)), 1]) + np.array(extra)
        y = self.outputs.mean + self.outputs.std * z[n:]
        names = ["y"] if m == 1 else [f"y{j}" for j in range(m)]
        return StateSpace(
            Discrete(dict(zip(x, z[:n], strict=True)), Q=self.disturbance),
            Sensor(dict(zip(names, y, strict=True)), R=(self.noise * self.outputs.std) ** 2),
            prior=Gaussian(np.zeros(n), 1.0),
            inputs=u,
            params=dict.fromkeys(extra, 0.0),
        )

    def joint(self, rng: np.random.Generator) -> JointModel:
        """The physics, with a freshly drawn network for the corrections."""
        import sympy

        model = self.physics
        net = self.networks
        n = self.linear.order
        assert net is not None
        x, u = (np.array(sympy.symbols(names)) for names in (model.states, model.inputs))
        names = tuple(model.params)
        arguments = [*x, *self.inputs.standard(u)]
        unknown = partial(
            UnknownFunction, arguments, input_scale=net.width, activation=net.activation, seed=rng
        )
        unknowns = {names[:n]: unknown(scale=net.state_scale, hidden=net.state_units)}
        if net.output_scale:
            unknowns[names[n:]] = unknown(scale=net.output_scale, hidden=net.output_units)
        return augment(model, unknowns)


def adjustable(plain: Design) -> Design:
    """A linear design whose "networks" are linear too, so that training refines its matrices."""
    networks = GENTLE._replace(state_units=1, output_units=1, activation="identity")
    return replace(plain, networks=networks)


def adjusted(plain: Design, model: StateSpace) -> Design:
    """The linear design with the matrices of a model that was trained from `adjustable`."""
    n = plain.linear.order
    inputs = plain.inputs
    outputs = plain.outputs
    step, seen = (model.linearize(np.zeros(n), u=inputs.mean, sensor=s) for s in (None, "sensor"))
    H = np.vstack([step.H, seen.H])
    b = np.append(step.b, seen.b - outputs.mean)
    M = np.column_stack([H[:, :n], H[:, n:] * inputs.std, b + H[:, n:] @ inputs.mean])
    M[n:] /= outputs.std[:, None]
    return replace(plain, linear=plain.linear._replace(M=M))


def start(at_rest: Array, outputs: Units, y: Array) -> Gaussian:
    """At rest at the first outputs seen, give or take the spread of the records training."""
    first = y[np.argmax(~np.isnan(y), axis=0), np.arange(y.shape[1])]
    return Gaussian(at_rest @ np.nan_to_num(outputs.standard(first)), 1.0)


def candidates(
    records: list[PlantRecord], inputs: Units, outputs: Units, order: int | None
) -> tuple[list[Design], Design]:
    """The designs to compare, the most cautious first, and the best design with no network."""
    standard = [
        PlantRecord(inputs.standard(record.u), outputs.standard(record.y)) for record in records
    ]
    m = len(outputs.mean)
    found = []
    for n in [order] if order else [max(4, 2 * m), max(6, 3 * m)]:
        model = linear.from_lags(standard, n)
        if model is not None:
            scale = 3 * np.sqrt(np.diag(model.disturbance) + 1e-18)
            found.append(
                Design(model, Networks(noise=0.1, width=1.0, state_scale=scale), inputs, outputs)
            )
    highest = HIGHEST + 2 * (m - 1)
    fits = linear.from_subspace(standard, [order] if order else list(range(1, highest + 1)))
    if not fits and not found:
        raise ValueError(
            f"the records cannot determine {order or 'any'} states: they are too short, or y "
            "follows exactly from fewer of its own lags; lower the order"
        )
    least = min((error for error, _ in fits.values()), default=0.0)
    enough = next((n for n, (error, _) in fits.items() if error <= 1.03 * least + 1e-6), 0)
    # A nonlinear plant may have states that its best linear model does without.
    for n in sorted({min(enough, highest - 2), min(enough + 2, highest), order or 0} & fits.keys()):
        found.append(Design(fits[n][1], GENTLE, inputs, outputs))
    return found, Design(fits[enough][1] if fits else found[0].linear, None, inputs, outputs)


def train(
    design: Design,
    records: list[PlantRecord],
    most_passes: int,
    steps: int,
    rng: np.random.Generator,
) -> list[StateSpace | None]:
    """One member after its passes, and after polishing if `steps` allows. None if it diverged."""
    joint = design.joint(rng)
    found = list[StateSpace | None]()
    setup = inside(EKF(joint)).setup
    at_rest = design.linear.at_rest
    training = [
        tempering.TrainingRecord(record.rows(), start(at_rest, design.outputs, record.y))
        for record in records
    ]

    def keep(unknowns: Gaussian) -> None:
        whole = gaussian.stacked([design.physics.prior, unknowns])
        fitted = gaussian.assemble(inside(whole)._replace(rule=setup.recipe.rule))
        found.append(joint.freeze(fitted))

    fewer = most_passes * 1000 // length(records)  # beyond 1,000 rows, the work stays the same
    alphas = tempering.inflations(int(np.clip(fewer, FEWEST_PASSES, most_passes)))
    with suppress(StepError), checks.quietly():
        unknowns = tempering.temper(setup, training, alphas, lambda: None)
        keep(unknowns)
        if steps:
            polisher = Polisher(setup, training, unknowns.mean)
            for _ in range(steps // ROUND):
                polisher.weigh(1 / persistence(polisher.fit))
                if polisher.descend(ROUND, lambda: None):
                    break
            keep(polisher.belief())
    wanted = 2 if steps else 1
    return found + [None] * (wanted - len(found))
