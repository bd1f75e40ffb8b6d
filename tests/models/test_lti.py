"""Systems of python-control and scipy.signal, against those libraries' own answers."""

import numpy as np
import pytest
from scipy import signal
from support import close

import statlin as sl

control = pytest.importorskip("control")

A = np.array([[-0.5, 0.4], [-0.6, -0.3]])
B = np.array([[1.0, 0.0], [0.5, 2.0]])
C = np.array([[1.0, 0.0], [0.3, -1.0]])
D = np.array([[0.0, 0.7], [0.0, 0.0]])
U = np.random.default_rng(0).normal(size=(20, 2))
T = 0.25 * np.arange(20)


def response(system, u, time=T):
    model = sl.StateSpace.from_lti(system, Q=0, R=0, prior=sl.Gaussian([0, 0], 0))
    return model.simulate(time, u=u)[1]


@pytest.mark.parametrize("D", [D, 0 * D])
def test_state_spaces_respond_as_in_their_own_library(D):
    held = signal.lsim((A, B, C, D), U, T, interp=False)[1]
    close(response(signal.StateSpace(A, B, C, D), U), held)
    close(response(control.ss(A, B, C, D), U), held)
    stepped = control.forced_response(control.ss(A, B, C, D, 0.25), T, U.T).outputs.T
    close(response(control.ss(A, B, C, D, 0.25), U), stepped)
    close(response(signal.dlti(A, B, C, D, dt=0.25), U), stepped)
    close(response(control.ss(A, B, C, D, True), U, 20), stepped)
    close(response(signal.dlti(A, B, C, D), U, 20), stepped)


def test_transfer_functions_respond_as_in_their_own_library():
    fraction = [2, 1, 3], [1, 0.5, 0.8]
    held = signal.lsim(fraction, U[:, 0], T, interp=False)[1][:, None]
    close(response(control.tf(*fraction), U[:, 0]), held)
    close(response(signal.lti(*fraction).to_zpk(), U[:, 0]), held)
    stepped = signal.dlsim((*fraction, 0.25), U[:, 0])[1]
    close(response(control.tf(*fraction, 0.25), U[:, 0]), stepped)
    close(response(signal.dlti(*fraction, dt=0.25), U[:, 0]), stepped)


def test_the_filter_settles_on_the_covariance_of_dlqe(tmp_path):
    model = sl.StateSpace.from_lti(control.ss(A, B, C, D, 0.25), Q=0.2, R=0.5, prior="stationary")
    close(model.prior.cov, control.dlyap(A, 0.2 * np.eye(2)))
    sl.save(model, tmp_path / "model.npz")
    y = np.vstack([np.zeros((19, 2)), [np.nan, np.nan]])
    result = sl.KF(sl.load(tmp_path / "model.npz")).filter(y, u=U)
    close(result.cov[-1], control.dlqe(A, np.eye(2), C, 0.2 * np.eye(2), 0.5 * np.eye(2))[1], 1e-6)


@pytest.mark.parametrize("D", [D, 0 * D])
def test_names_are_kept_unless_they_were_made_up(D):
    def names(**labels):
        system = control.ss(A, B, C, D, **labels)
        model = sl.StateSpace.from_lti(system, Q=1, R=1, prior="stationary")
        return model.states + model.inputs + model.outputs

    assert names() == ("x0", "x1", "u0", "u1", "y0", "y1")
    assert names(states=["p", "v"], inputs=["a", "b"], outputs=["p", "w"]) == tuple("pvabpw")


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ((A, B, C, D), "python-control or of scipy.signal"),
        (control.frd([1, 2], [1, 2]), "python-control or of scipy.signal"),
        (control.tf(2, 1), "plain gain"),
        (control.ss(A, B, C, D, None), "dt is None"),
        (signal.StateSpace(A * 1j, B, C, D), "system's A"),
    ],
)
def test_other_things_are_refused(system, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sl.StateSpace.from_lti(system, Q=1, R=1, prior="stationary")
