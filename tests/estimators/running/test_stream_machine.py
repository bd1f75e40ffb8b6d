"""However a record reaches a stream, the stream ends where a plain Kalman filter of it does."""

import copy
import pickle
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from support import close

import statlin as sl

STATES, MOST_ROWS, MAX_DELAY = 2, 80, 3.0
seeds = st.integers(0, 2**16)


@dataclass
class Row:
    """A row of the record. NaN is a reading that is missing, or has yet to come."""

    t: float
    y: np.ndarray
    u: np.ndarray | None  # None keeps the input held
    R: dict  # by sensor, where an update gave its own
    is_open: bool = False  # whether only a move has come to it


class Plant:
    """A linear model with inputs, as arrays by row, and a textbook filter of it."""

    def __init__(self, seed, sensors, varying, t0):
        rng, self.t0 = np.random.default_rng(seed), t0
        self.sizes = [1 + k % 2 for k in range(sensors)]
        ends = np.cumsum(self.sizes)
        self.columns = [slice(end - size, end) for end, size in zip(ends, self.sizes, strict=True)]
        self.outputs, self.varying = ends[-1], varying

        def stack(name, *shape):
            values = rng.normal(size=(MOST_ROWS if name in varying else 1, *shape))
            return np.broadcast_to(values, (MOST_ROWS, *shape))

        def noise(name, size):
            root = stack(name, size, size)
            return root @ root.transpose(0, 2, 1) + np.eye(size)

        self.F, self.Q = 0.5 * stack("F", STATES, STATES), noise("Q", STATES)
        self.B = stack("B", STATES, 1)
        self.H = [stack("H", size, STATES) for size in self.sizes]
        self.R = [noise("R", size) for size in self.sizes]

    def model(self):
        def given(name, values):
            return values if name in self.varying else values[0]

        # With a step of 1, a gap of 2 is two steps, under the matrices of the row that it leaves.
        dynamics = sl.Discrete(given("F", self.F), Q=given("Q", self.Q), B=given("B", self.B), dt=1)
        sensors = {
            f"s{k}": sl.Sensor(given("H", H), R=given("R", R))
            for k, (H, R) in enumerate(zip(self.H, self.R, strict=True))
        }
        return sl.StateSpace(dynamics, sensors, prior=sl.Gaussian(np.ones(STATES), 2))

    def filter(self, rows, kept_at=None):
        """The last mean and covariance, or with `kept_at` those of the state at that time."""
        n = STATES
        m, P = np.ones(2 * n), np.kron(np.ones((2, 2)), 2 * np.eye(n))  # the state, and a copy
        now, u = rows[0].t if self.t0 is None else self.t0, np.zeros(1)
        for k, row in enumerate(rows):
            last = max(k - 1, 0)
            for _ in range(round(row.t - now)):
                A, G = np.eye(2 * n), np.eye(2 * n, n)
                A[:n, :n] = self.F[last]
                if kept_at is None or row.t <= kept_at:
                    A[n:], G[n:] = A[:n], G[:n]
                m, P = A @ m + G @ self.B[last] @ u, A @ P @ A.T + G @ self.Q[last] @ G.T
            now, u = row.t, u if row.u is None else row.u
            for j, where in enumerate(self.columns):
                if (seen := ~np.isnan(row.y[where])).any():
                    H = np.hstack([self.H[j][k], np.zeros((self.sizes[j], n))])[seen]
                    R = row.R.get(j, self.R[j][k])[np.ix_(seen, seen)]
                    K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
                    m = m + K @ (row.y[where][seen] - H @ m)
                    P = P - K @ H @ P
        return m[n:], P[n:, n:]


def through_a_file(kf):
    with tempfile.TemporaryDirectory() as folder:
        sl.save(kf, Path(folder) / "kf.npz")
        return sl.load(Path(folder) / "kf.npz")


class Streaming(RuleBasedStateMachine):
    """Each rule moves the stream, and writes in `rows` the record that it stands for."""

    def __init__(self, make, sensors):
        super().__init__()
        self.make, self.sensors = make, sensors
        self.rows = []

    @initialize(
        seed=seeds,
        varying=st.sampled_from(["FQBHR", "HR", "F", "Q", "H", "R", ""]),
        form=st.sampled_from(["sqrt", "dense"]),
        lag=st.sampled_from([2, 1, 0]),
        max_delay=st.sampled_from([MAX_DELAY, MAX_DELAY, 0.0]),
        has_t0=st.booleans(),
    )
    def start(self, seed, varying, form, lag, max_delay, has_t0):
        t0 = -2.0 if has_t0 and not set(varying) & set("FQB") else None
        self.plant, self.max_delay = Plant(seed, self.sensors, varying, t0), max_delay
        self.rng = np.random.default_rng(seed)
        self.kf = self.make(self.plant.model(), form=form, lag=lag, max_delay=max_delay, t0=t0)
        self.lag = lag if isinstance(self.kf, sl.KF) else 0
        if t0 is not None:
            self.kf.predict(to=t0, u=[0.0])

    def new_row(self, gap, missing=1.0, has_input=True):
        """A row after the last, with about this share of its readings missing."""
        y = self.rng.normal(size=self.plant.outputs)
        y[self.rng.random(len(y)) < missing] = np.nan
        u = self.rng.normal(size=1) if has_input or not self.rows else None
        row = Row(self.rows[-1].t + gap if self.rows else 0.0, y, u, {})
        if self.rows and not gap and self.rows[-1].is_open:
            earlier = self.rows.pop()
            row.u = earlier.u if u is None else u
        self.rows.append(row)
        return row

    def send(self, call, *arrays, **options):
        """Pass copies, and then write over them as a caller with one buffer would."""
        arrays, options = copy.deepcopy((arrays, options))
        call(*arrays, **options)
        for value in (*arrays, *options.values()):
            if isinstance(value, np.ndarray):
                value[...] = 1e6

    gaps, shares = st.sampled_from([1, 2, 0]), st.sampled_from([0.0, 0.5, 1.0])

    @rule(gap=gaps, missing=shares, has_input=st.booleans())
    def update_a_whole_row(self, gap, missing, has_input):
        row = self.new_row(gap, missing, has_input)
        self.send(self.kf.update, row.y, t=row.t, u=row.u)

    @rule(gap=gaps, missing=shares, has_R=st.booleans())
    def update_sensor_by_sensor(self, gap, missing, has_R):
        order = self.rng.permutation(self.sensors)
        if self.rows and not gap and not self.rows[-1].is_open:
            # Only a sensor that reports again can start a row at the same time.
            heard = [k for k in order if not np.isnan(self.rows[-1].y[self.plant.columns[k]]).all()]
            gap = 0 if heard else 1
            order = [*heard[:1], *(k for k in order if k not in heard[:1])]
        row = self.new_row(gap, missing)
        for k in order:
            if has_R and k == order[-1]:
                row.R[k] = 3.0 * np.eye(self.plant.sizes[k])
            y = row.y[self.plant.columns[k]]
            self.send(self.kf.update, y, t=row.t, sensor=f"s{k}", u=row.u, R=row.R.get(k))

    @rule(gap=st.sampled_from([1, 2]), how=st.sampled_from(["to", "dt", "None"]))
    def only_move(self, gap, how):
        row = self.new_row(gap, has_input=False)
        row.is_open = True
        if how == "None":
            self.kf.update(None, t=row.t, u=row.u)
        elif how == "dt" and len(self.rows) > 1:
            self.kf.predict(dt=gap)
        else:
            self.kf.predict(to=row.t, u=row.u if self.plant.t0 is None else None)
            self.kf.predict(dt=0, u=row.u)

    @rule(steps=st.lists(gaps, min_size=1, max_size=5), missing=shares, keeps=st.booleans())
    def advance(self, steps, missing, keeps):
        rows = [self.new_row(gap, missing) for gap in steps]
        y, time, u = (np.array([getattr(row, name) for row in rows]) for name in "ytu")
        result = []
        self.send(
            lambda y, time, u: result.append(self.kf.advance(y, time=time, u=u, steps=keeps)),
            y,
            time,
            u,
        )
        mean, _ = self.plant.filter(self.rows)
        close(result[0].mean[-1], mean)
        if keeps:
            close(result[0].steps[-1].filtered.mean, mean)

    @rule(delay=st.sampled_from([1, 2, 3]), has_input=st.booleans())
    def arrive_late(self, delay, has_input):
        """It fills a place that is missing, or else goes after the rows up to its time."""
        if not (self.rows and self.max_delay) or (t := self.rows[-1].t - delay) < 0:
            return
        k = self.rng.integers(self.sensors)
        where, y = self.plant.columns[k], self.rng.normal(size=self.plant.sizes[k])
        place = sum(row.t <= t for row in self.rows)
        row, u = self.rows[place - 1], None
        if row.t < t or not np.isnan(row.y[where]).all():
            u = self.rng.normal(size=1) if has_input else None
            row = Row(t, np.full(self.plant.outputs, np.nan), u, {})
            self.rows.insert(place, row)
        row.y[where] = y
        row.R.pop(k, None)
        self.send(self.kf.update, y, t=t, sensor=f"s{k}", u=u)

    @rule(delay=st.sampled_from([-1, 0, 1]))
    def score_or_fail(self, delay):
        if not self.rows:
            return
        now, y = self.rows[-1].t, np.ones(self.plant.outputs)
        if delay <= min(self.max_delay, now):
            self.kf.innovation(y, t=now - delay)
        with pytest.raises(ValueError, match="backwards"):
            self.kf.update(y, t=now - MAX_DELAY - 1)
        with pytest.raises(ValueError, match="R of"):
            self.kf.update([1.0], t=now + 1, sensor="s0", R=-1.0, u=[9.0])

    @rule(
        clone=st.sampled_from([copy.copy, lambda f: pickle.loads(pickle.dumps(f)), through_a_file])
    )
    def go_on_with_a_clone(self, clone):
        old, self.kf = self.kf, clone(self.kf)
        old.update(np.ones(self.plant.outputs), t=(old.t or 0.0) + 1, u=[5.0])

    @invariant()
    def equals_the_plain_filter(self):
        if not self.rows:
            return
        assert self.kf.t == self.rows[-1].t
        mean, cov = self.plant.filter(self.rows)
        close(self.kf.state.mean, mean)
        close(self.kf.state.cov, cov)
        times = sorted({row.t for row in self.rows} | {self.plant.t0} - {None})
        if self.lag and len(times) <= self.lag:
            assert self.kf.lagged is None
        elif self.lag:
            mean, cov = self.plant.filter(self.rows, kept_at=times[-1 - self.lag])
            lagged = self.kf.lagged
            close(lagged.mean, mean)
            close(lagged.cov, cov)


def twins(model, lag, **options):
    """Modes that are all alike mix to the filter of any one of them."""
    modes = [sl.KF(model, **options) for _ in range(2)]
    return sl.IMM(modes, transition=[[0.9, 0.1], [0.3, 0.7]])


@pytest.mark.parametrize(
    ("make", "sensors", "examples"),
    [(sl.KF, 1, 25), (sl.KF, 3, 25), (twins, 2, 10), (sl.KF, 130, 2)],
)
def test_any_mix_of_calls_equals_a_plain_filter(make, sensors, examples):
    budget = settings(max_examples=examples, stateful_step_count=6 if sensors > 100 else 14)
    run_state_machine_as_test(lambda: Streaming(make, sensors), settings=budget)
