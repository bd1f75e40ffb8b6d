"""Learning while tracking: python benchmarks/dual.py [DATA]

DATA is the folder that holds mrclam; see docs/data.md. Cells are median / worst seed.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import sympy
from harness import describe, use_examples

import statlin as sl
from statlin.cli.demo import pendulum

NARROW = sl.Moments(spread=0.1, omega_scale=0.25)


def show(title, columns, rows, digits=4):
    """The worst of each column is its largest, or for a coverage its smallest."""
    print(f"{title:<34}" + "".join(f"{name:>19}" for name in columns))
    for name, scores in rows.items():
        cells = [
            f"{np.median(c):.{digits}g} / {(min if 'cover' in label else max)(c):.{digits}g}"
            for label, c in zip(columns, np.transpose(scores), strict=True)
        ]
        print(f"{name:<34}" + "".join(f"{cell:>19}" for cell in cells))
    print()


def covered(error, std):
    return np.mean(np.abs(error) < 1.96 * std)


def steady_pendulum():
    rows, bands = {}, {}
    for seed in range(20):
        record, joint = pendulum.simulate(seed), pendulum.joint_model(seed)
        of_rate = sl.UnknownFunction([pendulum.rate], input_scale=1.5, scale=2, seed=seed)
        narrow = sl.augment(pendulum.model(), {pendulum.friction: of_rate})
        filters = {
            "Told the true friction": sl.EKF(pendulum.model(pendulum.TRUE_FRICTION)),
            "DualFilter": sl.DualFilter(joint),
            "DualFilter, adapt": sl.DualFilter(joint, adapt="weights"),
            "DualFilter, drift": sl.DualFilter(pendulum.joint_model(seed, drift=1e-5)),
            "DualFilter, Taylor": sl.DualFilter(joint, rule=sl.Taylor()),
            "DualFilter, rate only": sl.DualFilter(narrow),
            "DualFilter, rate only, spread": sl.DualFilter(narrow, rule=NARROW),
        }
        runs = {name: f.filter(record.y, u=record.u) for name, f in filters.items()}
        runs["Best without a network"] = pendulum.best_without_network(record)
        for name, run in runs.items():
            rate = (run.mean - record.truth)[pendulum.SCORED, 1], run.std[pendulum.SCORED, 1]
            rows.setdefault(name, []).append([*pendulum.scores(run, record), covered(*rate)])
        runs["learn"] = filters["DualFilter"].learn(record.y, u=record.u, passes=5)
        runs["learn, rate only"] = sl.DualFilter(narrow).learn(record.y, u=record.u, passes=5)
        visited = record.truth[pendulum.SCORED]
        for name in [name for name in runs if name.startswith(("DualFilter", "learn"))]:
            model, at = (narrow, visited[:, 1:]) if "rate only" in name else (joint, visited)
            curve = model.posterior(runs[name].final)["friction"].predict(at)
            miss, std = curve.mean[:, 0] - pendulum.true_friction(visited[:, 1]), curve.std[:, 0]
            scores = [np.sqrt(np.mean(miss**2)), std.mean(), covered(miss, std)]
            bands.setdefault(name, []).append(scores)
    show("Pendulum, 20 seeds", ["rate RMSE", "NEES", "rate's cover"], rows, 3)
    show("Its learned friction", ["RMSE", "its std", "band's cover"], bands, 3)


def changing_pendulum():
    doubled = sympy.Piecewise(
        (sympy.tanh(pendulum.rate / 0.3), sympy.Symbol("t") > 99.99), (0, True)
    )
    told, rows, alarms = sl.EKF(pendulum.model(pendulum.TRUE_FRICTION + doubled)), {}, []
    for seed in range(20):
        record, joint = pendulum.simulate(seed, doubles_at=2000), pendulum.joint_model(seed)
        adaptive = sl.DualFilter(joint, adapt="weights")
        filters = {"Told the truth": told, "DualFilter": sl.DualFilter(joint), "adapt": adaptive}
        runs = {name: f.filter(record.y, u=record.u) for name, f in filters.items()}
        scores = {
            name: pendulum.scores(run, record, slice(3000, None)) for name, run in runs.items()
        }
        for name, (rmse, nees) in scores.items():
            rows.setdefault(name, []).append([rmse, rmse / scores["Told the truth"][0], nees])
        changes, steady = runs["adapt"].changes, pendulum.simulate(seed)
        false = adaptive.filter(steady.y, u=steady.u).changes
        alarms.append([changes[changes >= 100][0] - 100, len(false)])
    show("After its friction doubles", ["rate RMSE", "to the told one", "NEES"], rows, 3)
    show("", ["delay in s", "false alarms"], {"adapt": alarms}, 3)


def whole_network():
    """A new BNN's prior is far wider than this plant's noise, which stalls the default rule."""
    x, u, rows = *sympy.symbols("x u"), {}
    known = {"sensors": sl.Sensor([[1]], R=0.01), "inputs": [u], "prior": sl.Gaussian(0, 0.1)}
    real = sl.StateSpace(sl.Discrete({x: 0.6 * sympy.sin(x) + 0.7 * u}, Q=4e-4), **known)
    for seed in range(10):
        push = np.random.default_rng(seed).uniform(-1, 1, 3000)
        truth, y = real.simulate(3000, u=push, seed=seed)
        network = sl.Discrete(sl.BNN([2, 16, 1], seed=seed), Q=4e-4)
        joint = sl.augment(sl.StateSpace(network, **known))
        with warnings.catch_warnings(action="ignore"):
            runs = {"Told the truth": sl.EKF(real), "DualFilter": sl.DualFilter(joint)}
            runs["DualFilter, spread"] = sl.DualFilter(joint, rule=NARROW)
            for name, f in runs.items():
                run = f.filter(y, u=push)
                error, std = (run.mean - truth)[-1000:], run.std[-1000:]
                rows.setdefault(name, []).append([np.sqrt(np.mean(error**2)), covered(error, std)])
    show("A BNN as the dynamics, 10 seeds", ["RMSE", "cover"], rows, 3)


def mackey_glass_series(samples=3000, delay=300, every=60):
    x = np.full(delay + every * (samples + 200), 0.9)
    for k in range(delay, len(x) - 1):
        x[k + 1] = x[k] + 0.1 * (0.2 * x[k - delay] / (1 + x[k - delay] ** 10) - 0.1 * x[k])
    series = x[::every][-samples:]
    return (series - series.mean()) / series.std()


def mackey_glass_model(Q, R, seed):
    lags, following = sympy.symbols("lag:6"), sympy.Symbol("following")
    model = sl.StateSpace(
        sl.Discrete(dict(zip(lags, (following, *lags), strict=False)), Q=[Q, 0, 0, 0, 0, 0]),
        sl.Sensor({"y": lags[0]}, R=R),
        params={following: 0},
        prior=sl.Gaussian(np.zeros(6), 1),
    )
    joint = sl.augment(model, {following: sl.UnknownFunction(lags, hidden=10, seed=seed)})
    variances = joint.prior.std**2
    variances[76:83] = 0.3**2  # L; a wider prior on it makes early predictions unstable
    return joint.replace(prior=sl.Gaussian(joint.prior.mean, variances))


def mackey_glass():
    series, R, rows = mackey_glass_series(), 10**-0.3, {}
    for Q in (0, 0.001, 0.01, 0.05):
        for seed in range(10):
            y = series + np.random.default_rng(seed).normal(0, R**0.5, len(series))
            joint = mackey_glass_model(Q, R, seed)
            runs = [sl.DualFilter(joint, rule=rule).filter(y) for rule in (None, sl.Taylor())]
            errors = [np.mean((run.mean[:, 0] - series)[-1000:] ** 2) for run in runs]
            rows.setdefault(f"Q = {Q}", []).append(errors)
    show("Mackey-Glass at 3 dB, 10 seeds", ["MSE", "with Taylor"], rows, 3)


def robot(folder):
    use_examples()
    import robot_learns

    log = robot_learns.with_late_commands(robot_learns.read(folder))
    ends = ~log.step.duplicated(keep="last").to_numpy()

    def score(make):
        start = time.perf_counter()
        run = make()
        seconds, error = time.perf_counter() - start, (run.mean - log[["x", "y", "theta"]].values)
        error, cov = error[ends], run.cov[ends]
        error[:, 2] = (error[:, 2] + np.pi) % (2 * np.pi) - np.pi
        nees = np.mean(np.sum(error * np.linalg.solve(cov, error[..., None])[..., 0], axis=1))
        position, heading = np.sum(error[:, :2] ** 2, axis=1), error[:, 2] ** 2
        cover = covered(error[:, :2], run.std[ends, :2])
        return [np.sqrt(position.mean()), np.sqrt(heading.mean()), nees, cover, seconds]

    robot_learns.track(log[:100])  # compiles
    with warnings.catch_warnings(action="ignore"):  # its gate locks out for a while
        tuned = score(lambda: robot_learns.locate(log, "reference", sl.Gate(0.999)))
    rows = {
        "Tuned EKF": [tuned],
        "DualFilter": [score(lambda s=seed: robot_learns.track(log, s)[0]) for seed in range(10)],
    }
    show("Robot, 10 seeds", ["position", "heading", "NEES", "position's cover", "seconds"], rows, 3)


if __name__ == "__main__":
    describe()
    steady_pendulum()
    changing_pendulum()
    whole_network()
    mackey_glass()
    if len(sys.argv) > 1:
        robot(Path(sys.argv[1], "mrclam"))
