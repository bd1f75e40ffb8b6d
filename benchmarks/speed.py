"""The KF and EKF beside filterpy's, from one run: python benchmarks/speed.py

Both store every mean and covariance, and must agree before they are timed. Compiling is left out.
"""

import math
from functools import partial

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter, KalmanFilter
from harness import describe, fastest, pin_to_one_core

import statlin as sl

DT, ROWS, PEER_ROWS, ROUNDS = 0.1, 20_000, 1_000, 21
AXIS_Q = np.kron([[DT**3 / 3, DT**2 / 2], [DT**2 / 2, DT]], np.eye(2))


def run_peer(peer, prior, y, update):
    peer.x, peer.P = np.array(prior.mean), np.array(prior.cov)
    means, covs = np.empty((len(y), len(peer.x))), np.empty((len(y), *peer.P.shape))
    for k, z in enumerate(y):
        if k:
            peer.predict()
        update(z)
        means[k], covs[k] = peer.x, peer.P
    return means, covs


def linear():
    peer = KalmanFilter(4, 2)
    peer.F, peer.H, peer.Q, peer.R = (
        np.eye(4) + DT * np.eye(4, k=2),
        np.eye(2, 4),
        AXIS_Q,
        np.eye(2),
    )
    prior = sl.Gaussian(np.zeros(4), 1)
    model = sl.StateSpace(sl.Discrete(peer.F, Q=peer.Q), sl.Sensor(peer.H, R=peer.R), prior=prior)
    return "KF, 4 states, 2 outputs", model, partial(run_peer, peer, prior, update=peer.update)


def turn(s):
    """The step along an arc and its Jacobian, by hand and in scalar arithmetic."""
    x, y, vx, vy, w = s.tolist()
    sin, cos = math.sin(w * DT), math.cos(w * DT)
    a, b = sin / w, (1 - cos) / w
    da, db = (DT * cos - a) / w, (DT * sin - b) / w
    ux, uy = cos * vx - sin * vy, sin * vx + cos * vy
    F = [
        [1, 0, a, -b, da * vx - db * vy],
        [0, 1, b, a, db * vx + da * vy],
        [0, 0, cos, -sin, -DT * uy],
        [0, 0, sin, cos, DT * ux],
        [0, 0, 0, 0, 1],
    ]
    return np.array([x + a * vx - b * vy, y + b * vx + a * vy, ux, uy, w]), np.array(F)


def radar(s):
    return np.array([math.hypot(s[0], s[1]), math.atan2(s[1], s[0])])


def radar_jacobian(s):
    r = math.hypot(s[0], s[1])
    return np.array([[s[0] / r, s[1] / r, 0, 0, 0], [-s[1] / r**2, s[0] / r**2, 0, 0, 0]])


def residual(z, predicted):
    difference = z - predicted
    difference[1] = (difference[1] + math.pi) % math.tau - math.pi
    return difference


class TurningPeer(ExtendedKalmanFilter):
    def predict_x(self, u=0):
        self.x, self.F = turn(self.x)


def nonlinear():
    peer, prior = TurningPeer(5, 2), sl.Gaussian([1000, 500, 10, 0, 0.3], [1, 1, 1, 1, 1e-4])
    peer.Q, peer.R = np.pad(0.1 * AXIS_Q, (0, 1)) + np.diag([0, 0, 0, 0, 1e-8]), np.diag([1, 1e-5])
    arc = sl.coordinated_turn(["x", "y"], Qc=0, turn_Qc=0, R=1, prior=prior).dynamics.f
    model = sl.StateSpace(
        sl.Discrete(arc, Q=peer.Q, dt=DT), sl.range_bearing(["x", "y"], R=peer.R), prior=prior
    )
    update = partial(peer.update, HJacobian=radar_jacobian, Hx=radar, residual=residual)
    return (
        "EKF, 5-state turn, range and bearing",
        model,
        partial(run_peer, peer, prior, update=update),
    )


def main():
    pin_to_one_core()
    describe("filterpy")
    print(f"{'µs per step':<38}{'filterpy':>9}{'sqrt (default)':>20}{'dense':>20}")
    for title, model, peer in (linear(), nonlinear()):
        y = model.simulate(ROWS, seed=0)[1]
        jobs = {form: partial(sl.EKF(model, form=form).filter, y) for form in ("sqrt", "dense")}
        means, covs = peer(y[:PEER_ROWS])
        for job in jobs.values():
            run = job()
            np.testing.assert_allclose(run.mean[:PEER_ROWS], means, rtol=1e-7, atol=1e-7)
            np.testing.assert_allclose(run.cov[:PEER_ROWS], covs, rtol=1e-6, atol=1e-9)
        best = fastest(jobs | {"peer": partial(peer, y[:PEER_ROWS])}, ROUNDS)
        theirs = 1e6 * best.pop("peer") / PEER_ROWS
        ours = [1e6 * seconds / ROWS for seconds in best.values()]
        print(
            f"{title:<38}{theirs:>9.1f}"
            + "".join(f"{t:>12.2f} = {theirs / t:>4.0f}×" for t in ours)
        )


if __name__ == "__main__":
    main()
