"""Simulated plants, learned from a Q and an R that are tenfold wrong."""

from itertools import islice

import numpy as np
from common import each, learn_by, row, table
from plant import Score
from scipy.stats import gmean

COLUMNS = ["Error, geometric mean", "Error, worst", "Coverage, mean", "Width, median"]
COLUMNS += ["State error, median", "NEES, median", "Seconds, median", "Exact runs"]


def run(plant, seed, mode):
    """One record's `Score`, and the seconds that learning took."""
    record = plant.record(seed)
    model = plant.mistuned(seed)
    outcome = learn_by(mode, model, plant.unknowns, record.y, time=record.t, u=record.u)
    return plant.score(record, outcome.beliefs["g"], outcome.result), outcome.seconds


def summary(runs):
    """The cells under COLUMNS.

    A run is exact if it returns the physics where that is the truth. Its error of zero would
    swamp a geometric mean and leaves no width, so those two cells leave it out.
    """
    scores, seconds = zip(*runs, strict=True)
    every = Score(*np.transpose(scores))
    exact = every.error == 0
    return [
        "–" if exact.all() else f"{gmean(every.error[~exact]):.2%}",
        f"{every.error.max():.2%}",
        f"{every.coverage.mean():.1%}",
        "–" if exact.all() else f"{np.median(every.width[~exact]):.2f}",
        f"{np.median(every.state):.2f}",
        f"{np.median(every.nees):.2f}",
        f"{np.median(seconds):.1f}",
        f"{exact.sum()} of {len(runs)}",
    ]


def report(title, plants, options):
    plants = [plant for plant in plants if plant.name in options.names]
    if not plants:
        return
    for mode in options.modes:
        table(f"{title}: {mode}, {options.seeds} seeds", "Plant", *COLUMNS)
        cases = [(plant, seed, mode) for plant in plants for seed in range(options.seeds)]
        finished = each(run, cases, options.jobs)
        pooled = []
        for plant in plants:
            runs = list(islice(finished, options.seeds))
            row(plant.name, *summary(runs))
            pooled += runs
        row("**All**", *summary(pooled))
