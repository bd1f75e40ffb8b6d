"""Free-run errors on published test records: python benchmarks/plants.py DATA [PLANT ...]

DATA is the folder that holds sysid; see docs/data.md. Cells are median / worst seed.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from dual import covered, show
from harness import describe, use_examples

import statlin as sl

AHEAD = 10
# Folder, training records, test records, rows that set the state, the unit's factor, and seeds.
PLANTS = {
    "tanks": ("cascaded_tanks", ["train"], ["test"], 50, 1, 5),
    "silverbox": ("silverbox", ["train"], ["test_multisine", "test_arrow"], 50, 1e3, 3),
    "wiener": ("wiener_hammerstein", ["train"], ["test"], 50, 1e3, 3),
    "drives-low": ("ced", ["train_low"], ["test_low"], 10, 1, 5),
    "drives-high": ("ced", ["train_high"], ["test_high"], 10, 1, 5),
    "drives": ("ced", ["train_low", "train_high"], ["test_low", "test_high"], 10, 1, 5),
    "ballbeam": ("ballbeam", ["train"], ["test"], 10, 1, 5),
}


def read(root, folder, names):
    return {name: pd.read_csv(root / folder / f"{name}.csv") for name in names}


def rmse(error):
    return np.sqrt(np.mean(np.square(error)))


def black_box(root, name, most_seeds):
    folder, train, test, init, unit, seeds = PLANTS[name]
    train, test, rows = read(root, folder, train).values(), read(root, folder, test), {}
    for seed in range(min(seeds, most_seeds)):
        start = time.perf_counter()
        try:
            plant = sl.identify([log.u for log in train], [log.y for log in train], seed=seed)
            seconds = time.perf_counter() - start
            for label, log in test.items():
                free, linear = (
                    p.simulate(log.u, y_init=log.y[:init]) for p in (plant, plant.linear)
                )
                ahead = [plant.predict(log.u[:3000], log.y[:3000], steps=k) for k in (1, AHEAD)]
                runs = [free, linear, *ahead]
                errors = [(run.mean[:, 0] - log.y[: len(run.mean)])[init:] for run in runs]
                cover = [covered(errors[k], runs[k].std[init:, 0]) for k in (0, 2, 3)]
                scores = [unit * rmse(errors[0]), unit * rmse(errors[1]), *cover, seconds]
                rows.setdefault(label, []).append(scores)
        except ValueError as error:
            print(f"{name}, seed {seed}: {error}")
    columns = ["RMSE", "linear", "free cover", "1-step cover", f"{AHEAD}-step cover", "seconds"]
    show(name, columns, rows, 3)


def drives_model(train, seed):
    """A rough guess at four linear states, and a network. The sensor loses the speed's sign."""
    x, extra, u = sympy.symbols("x:4"), sympy.symbols("extra:4"), sympy.Symbol("u")
    swing = [0.9 * x[0] + 0.3 * x[1], 0.9 * x[1] - 0.3 * x[0] + 0.3 * x[2]]
    guess = [*swing, 0.8 * x[2] + 0.1 * u, 0.5 * x[3] + 0.2 * u]
    model = sl.StateSpace(
        sl.Discrete({s: f + e for s, f, e in zip(x, guess, extra, strict=True)}, Q=1e-7),
        sl.Sensor({"y": sympy.Abs(x[0])}, R=0.04**2),
        inputs=[u],
        params=dict.fromkeys(extra, 0),
        prior=sl.Gaussian(np.zeros(4), 0.3**2),
    )
    unknown = sl.UnknownFunction([*x, u], scale=0.1, hidden=6, activation="gelu", seed=seed)
    joint = sl.augment(model, {extra: unknown})
    run = sl.DualFilter(joint, rule=sl.Taylor()).learn(train, passes=25)
    return run.loglik, joint.freeze(run.final, uncertainty=False)


def drives_run(models, log, init=10):
    """The sign is hidden, so each model tries several starts, and keeps the likeliest."""
    blind, runs = log.assign(y=log.y.where(np.arange(len(log)) < init)), []
    starts = [sl.Gaussian(mean, 0.25) for mean in [np.zeros(4), *np.eye(4), *-np.eye(4)]]
    for model in models:
        each = [sl.EKF(model.replace(prior=start)).filter(blind) for start in starts]
        runs.append(np.abs(max(each, key=lambda run: run.loglik).mean[:, 0]))
    return (np.median(runs, axis=0) - log.y)[init:]


def drives_told(root, seeds):
    train = list(read(root, "ced", ["train_low", "train_high"]).values())
    test, rows = read(root, "ced", ["test_low", "test_high"]), {}
    for seed in range(min(5, seeds)):
        fits = [drives_model(train, stream) for stream in np.random.default_rng(seed).spawn(10)]
        likeliest = [model for _, model in sorted(fits, key=lambda fit: -fit[0])[:8]]
        for label, log in test.items():
            rows.setdefault(label, []).append([rmse(drives_run(likeliest, log))])
    show("drives, told y = |x|", ["RMSE"], rows, 3)


def emps(root, seeds):
    use_examples()
    import emps_grey_box as example

    train, test = read(root, "emps", ["train", "test"]).values()
    runs = [example.simulate(*example.learn(train, seed), test) for seed in range(min(5, seeds))]
    errors = [[1e3 * rmse((run - test.y)[example.INIT :])] for run in runs]
    show("emps, grey box", ["RMSE"], {"test": errors}, 3)


if __name__ == "__main__":
    grey = {"drives-told": drives_told, "emps": emps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("plants", nargs="*", help=", ".join([*PLANTS, *grey]))
    parser.add_argument("--seeds", type=int, default=5, help="at most")
    options = parser.parse_args()
    warnings.simplefilter("always", RuntimeWarning)
    describe()
    for name in options.plants or [*PLANTS, *grey]:
        if name in grey:
            grey[name](options.data / "sysid", options.seeds)
        else:
            black_box(options.data / "sysid", name, options.seeds)
