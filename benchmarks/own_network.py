"""Networks trained in PyTorch, inside filters: python benchmarks/own_network.py [DATA] [PART ...]

The parts are speed, large, change and tclab. Times are CPU times, so other work disturbs them less.
"""

import os
import resource
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
import torch
from filterpy.kalman import ExtendedKalmanFilter
from harness import describe

import statlin as sl

TRAINING = ["sin_5_50_run2", "sin_2_50_run1", "sin_50_50_run1"]
TESTS = ["sin_5_50_run3", "sin_2_50_run2", "sin_50_50_run2", "step_50_run2"]


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def cpu_time(job, rounds=3):
    times = []
    for _ in range(rounds):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def megabytes_in_use():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def mlp(*sizes):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(sizes[0], sizes[1])]
    for inputs, outputs in pairwise(sizes[1:]):
        layers += [torch.nn.Tanh(), torch.nn.Linear(inputs, outputs)]
    return torch.nn.Sequential(*layers).double()


def trained(X, Y):
    """Two layers of 32 units, by Adam on standardised data. The scaling is then folded in."""
    X, Y = torch.tensor(X), torch.tensor(Y).reshape(len(X), -1)
    module = mlp(X.shape[1], 32, 32, Y.shape[1])
    inputs, targets = (X - X.mean(0)) / X.std(0), (Y - Y.mean(0)) / Y.std(0)
    optimiser = torch.optim.Adam(module.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 1500)
    for rows in torch.randint(len(X), (1500, 256)):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(module(inputs[rows]), targets[rows]).backward()
        optimiser.step()
        schedule.step()
    first, last = module[0], module[-1]
    with torch.no_grad():
        first.weight /= X.std(0)
        first.bias -= first.weight @ X.mean(0)
        last.weight *= Y.std(0)[:, None]
        last.bias.mul_(Y.std(0)).add_(Y.mean(0))
    return sl.BNN.from_torch(module).with_uncertainty(X.numpy(), Y.numpy())


def damped(net):
    """Four states and an input, of which two states are measured."""
    x = sympy.ImmutableMatrix(sympy.symbols("x:4"))
    u = sympy.Symbol("u")
    return sl.StateSpace(
        sl.Discrete({x: 0.9 * x + 0.1 * net(x, u)}, Q=1e-3),
        sl.Sensor(np.eye(2, 4), R=1e-2),
        inputs=[u],
        prior=sl.Gaussian(np.zeros(4), 1.0),
    )


def stream(kf, y, u):
    for row, push in zip(y, u, strict=True):
        kf.predict(u=push)
        kf.update(row)
    return kf.state.mean


def by_filterpy(module, y, u, **options):
    kf = ExtendedKalmanFilter(4, 2)
    kf.x, kf.Q, kf.R = np.zeros(4), 1e-3 * np.eye(4), 1e-2 * np.eye(2)
    H = np.eye(2, 4)
    for row, push in zip(y, u, strict=True):
        z = torch.tensor([*kf.x, push])
        slope = torch.autograd.functional.jacobian(module, z, **options).numpy()
        moved = 0.9 * kf.x + 0.1 * module(z).numpy()
        kf.F = 0.9 * np.eye(4) + 0.1 * slope[:, :4]
        kf.predict()
        kf.x = moved
        kf.update(row, lambda _: H, lambda x: H @ x)
    return kf.x


def speed(_):
    rng = np.random.default_rng(0)
    y, u = rng.normal(size=(500, 2)), rng.normal(size=500)

    def ours(net):
        return sl.EKF(damped(net), t0=0)

    stream(ours(sl.BNN.from_torch(mlp(5, 4, 4, 4))), y, u)  # which loads the code
    module = mlp(5, 125, 125, 4).requires_grad_(False)
    before = megabytes_in_use()
    net = sl.BNN.from_torch(module)
    kf = ours(net)
    found = stream(kf, y, u)
    memory = peak_megabytes() - before
    np.testing.assert_allclose(found, by_filterpy(module, y, u), atol=1e-9)
    theirs = min(
        cpu_time(lambda on=on: by_filterpy(module, y, u, vectorize=on)) for on in (False, True)
    )
    step = cpu_time(lambda: stream(kf, y, u))
    print(
        f"{len(net.weights.mean):,} certain weights: {1e6 * step / len(y):.0f} µs for a predict "
        f"and an update, {theirs / step:.1f} times faster than filterpy with PyTorch's Jacobian, "
        f"in {memory:.1f} MB more memory"
    )


def large(_):
    """The plant is the network itself, with its outputs 20% larger."""
    rng = np.random.default_rng(0)
    net = sl.BNN.from_torch(mlp(5, 400, 245, 4))
    X = rng.normal(size=(2000, 5))
    Y = net.predict(X).mean + 0.01 * rng.normal(size=(2000, 4))
    start = time.process_time()
    unsure = net.with_uncertainty(X, Y)
    seconds = time.process_time() - start

    def quiet(term):
        model = damped(term)
        step = sl.Discrete(model.dynamics.f, Q=1e-7)
        return model.replace(dynamics=step, sensors=sl.Sensor(np.eye(4), R=1e-6))

    u = np.repeat(rng.normal(size=50), 20)
    x, y = quiet(lambda *z: 1.2 * net(*z)).simulate(1000, u=u, seed=0)
    joint = sl.augment(quiet(unsure))
    start = time.process_time()
    run = sl.DualFilter(joint).filter(y, u=u)
    step = (time.process_time() - start) / len(y)
    visited = np.column_stack([x, u])
    truth = 1.2 * net.predict(visited).mean
    after = rms(joint.posterior(run.final)["network"].predict(visited).mean - truth)
    print(
        f"{len(net.weights.mean):,} weights, of which {len(joint.prior.mean) - 4} adapt: "
        f"{seconds:.1f} s for with_uncertainty on {len(X):,} rows, {1e3 * step:.1f} ms a row, and "
        f"{1 - after / rms(truth / 6):.0%} of the error recovered"
    )


def changed_plants(rng):
    """For each: a name, the model with a term, the term's arguments, their ranges, and its law."""
    h, a, w, q = sympy.symbols("h a w q")

    def tank(outflow):
        flow = sl.Continuous({h: 0.3 * q - outflow}, Qc=1e-5)
        return sl.StateSpace(flow, sl.Sensor(1.0, R=1e-4), inputs=[q], prior=sl.Gaussian(1, 0.01))

    def spring(force):
        step = sl.Discrete({a: a + 0.05 * w, w: w + 0.05 * (3 * q - 3 - force)}, Q=[0, 1e-5])
        gauge = sl.Sensor([1, 0], R=1e-4)
        return sl.StateSpace(step, gauge, inputs=[q], prior=sl.Gaussian([0, 0], 0.01))

    def heater(following):
        step = sl.Discrete({h: following}, Q=1e-3)
        return sl.StateSpace(step, sl.Sensor(1.0, R=1e-2), inputs=[q], prior=sl.Gaussian(320, 1))

    def heating(factor):
        return h + 3 * factor * q - 0.05 * (h - 293) - 2e-10 * (h**4 - 293**4)

    plants = [
        ("Tank, outflow", tank, [h], [(0.1, 3)], lambda k: 0.3 * k * sympy.sqrt(h)),
        ("Spring, force", spring, [a, w], [(-2, 2), (-3, 3)], lambda k: k * (2 * a + a**3 + w)),
        ("Heater, whole step", heater, [h, q], [(295, 370), (0.4, 1.6)], heating),
    ]
    for name, model, arguments, ranges, law in plants:
        X = rng.uniform(*np.transpose(ranges), (4000, len(arguments)))
        Y = sympy.lambdify(arguments, law(1))(*X.T) + 0.01 * rng.normal(size=len(X))
        yield name, model, arguments, law, trained(X, Y)


def change(_):
    """The error is that of a free run on new inputs, after 1,000 rows of adapting."""
    rng = np.random.default_rng(0)
    print("\n| Plant, network | Change | Recovered | With adapt=() |\n|---|---|---|---|")
    for name, model, arguments, law, net in changed_plants(rng):
        joint = sl.augment(model(net(*arguments)))
        for factor in (0.8, 1.2):
            u, later = np.repeat(rng.uniform(0.5, 1.5, (2, 40)), 25, axis=1)
            plant = model(law(factor))
            _, y = plant.simulate(1000, u=u, seed=1)
            truth = free_run(plant, later)
            before = rms(free_run(model(net(*arguments)), later) - truth)
            shares = []
            for options in ({}, {"adapt": ()}):
                final = sl.DualFilter(joint, **options).filter(y, u=u).final
                shares.append(1 - rms(free_run(joint.freeze(final), later) - truth) / before)
            print(f"| {name} | {factor - 1:+.0%} | {shares[0]:.0%} | {shares[1]:.0%} |")


def free_run(model, u):
    return sl.EKF(model).filter(np.full(len(u), np.nan), u=u).mean[:, 0]


def ahead(kf, model, y, u, lead=30):
    """The RMS errors one row ahead and `lead` rows ahead, from what the filter knew by then."""
    near, far = [], []
    kf.update(y[0])
    for k in range(1, len(y)):
        kf.predict(u=u[k - 1])
        near.append(kf.update(y[k]).residual[0])
        if k % 10 == 0 and k + lead < len(y):
            x = kf.state.mean
            for push in u[k : k + lead]:
                x = model.step(x, u=[push])
            far.append(x[0] - y[k + lead])
    return np.array([rms(near), rms(far)])


def tclab(data):
    """The network is the whole step, from T1 and Q1. The noise is tuned on its training data."""
    logs = {name: pd.read_csv(data / "tclab" / f"{name}.csv") for name in TRAINING + TESTS}
    X = np.vstack([logs[name][["T1", "Q1"]][:-1] for name in TRAINING])
    net = trained(X, np.concatenate([logs[name].T1[1:] for name in TRAINING]))
    sensor = sl.Sensor([1.0], R=0.01, outputs=["T1"])
    guess = sl.StateSpace(
        sl.Discrete(net, Q=0.01), sensor, inputs=["Q1"], prior=sl.Gaussian(25, 25)
    )
    model = sl.tune(guess, [logs[name] for name in TRAINING], free=["Q", "R"]).model
    joint = sl.augment(model)
    print(
        "\n| Record | 1 s ahead, K | Adapting | 30 s ahead, K | Adapting |\n|---|---|---|---|---|"
    )
    for name in TESTS:
        y, u = logs[name].T1.to_numpy(), logs[name].Q1.to_numpy()
        fixed = ahead(sl.EKF(model), model, y, u)
        adapted = ahead(sl.DualFilter(joint), joint, y, u)
        print(f"| {name} | {fixed[0]:.3f} | {adapted[0]:.3f} | {fixed[1]:.2f} | {adapted[1]:.2f} |")


PARTS = {part.__name__: part for part in (speed, large, change, tclab)}

if __name__ == "__main__":
    torch.set_num_threads(1)
    describe("torch", "filterpy")
    folders = [word for word in sys.argv[1:] if word not in PARTS]
    folder = folders[0] if folders else os.environ.get("STATLIN_DATA")
    for name in [word for word in sys.argv[1:] if word in PARTS] or PARTS:
        if name == "tclab" and folder is None:
            print("\nFor tclab, give the folder that holds it; see docs/data.md")
        else:
            PARTS[name](folder and Path(folder))
