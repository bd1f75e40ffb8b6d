"""How long 2,000 rows and one function take, once everything is compiled."""

import time

from common import finish_compiling, learn_by, row, table
from known_plants import pendulum

import statlin as sl


def offline(plant, record):
    """The seconds that `learn` takes."""
    model = plant.mistuned(0)
    return learn_by("offline", model, plant.unknowns, record.y, time=record.t, u=record.u).seconds


def stream(plant, record):
    """The seconds that each row's `update` takes."""
    dual = sl.DualFilter(sl.augment(plant.mistuned(0), plant.unknowns))
    seconds = []
    for t, u, y in zip(record.t, record.u, record.y, strict=True):
        start = time.perf_counter()
        dual.update(y, t=t, u=u)
        seconds.append(time.perf_counter() - start)
    return seconds


def warm(measure, plant):
    """Measure on a second record, after a first has paid for compiling."""
    measure(plant, plant.record(0))
    finish_compiling()
    return measure(plant, plant.record(1))


def report(options):
    title = f"Time for the pendulum's {pendulum.rows:,} rows"
    table(title, "Dynamics", "Mode", "Seconds", "Longest pause, s")
    for name, plant in {"discrete": pendulum.stepped(), "continuous": pendulum}.items():
        if "offline" in options.modes:
            row(name, "offline", f"{warm(offline, plant):.2f}", "–")
        if "stream" in options.modes:
            seconds = warm(stream, plant)
            row(name, "stream", f"{sum(seconds):.2f}", f"{max(seconds):.3f}")
