"""Draws states and measurements from a model, on the filter's own driver."""

from typing import Any

import numpy as np

from statlin import checks, gaussian
from statlin.checks import Array
from statlin.engine import rows
from statlin.engine.engine import Engine
from statlin.engine.plan import addresses
from statlin.engine.system import Recipe, System
from statlin.gaussian import Gaussian
from statlin.kernels import sampling


def simulate(
    system: System, prior: Gaussian, time: Any, u: Any, step: float, seed: Any
) -> tuple[Array, Array]:
    """Noise is drawn after every `step`, where there is one, and not only at the rows."""
    if checks.is_whole(time):
        times = np.arange(checks.as_count("time", time), dtype=np.float64)
        times *= system.period or 1.0
    else:
        times = checks.as_vector("time", rows.as_seconds("time", time, None)[0])
        rows.check_order(times, np.nan)
    rng, y = np.random.default_rng(seed), np.zeros((len(times), system.outputs))
    inputs = rows.as_inputs(u, system, y)
    data = rows.Rows(times, np.arange(len(times)), inputs, rng.standard_normal(y.shape))
    data, places = rows.subdivided(data, step)
    engine = Engine(system, Recipe(draws=True), flat=0)
    engine.buffer[:] = engine.layout.fresh(gaussian.without_flat(prior))
    engine.load(data)
    engine.run.means = states = rng.standard_normal((len(data.time), system.size))
    engine.run.arrive = addresses([sampling.draw_state])
    engine.drive(0, len(data.time))
    return states[places, : len(system.states)], data.y[places]
