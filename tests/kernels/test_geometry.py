"""The geometry's kernels and its NumPy twin, against complex numbers on the unit circle."""

import numpy as np
from support import close

from statlin.kernels.basics import geometry

SPACE = geometry.Space((0, 2))
POINTS = np.random.default_rng(0).uniform(-9, 9, size=(8, 3))


def on_circle(values):
    return np.where([True, False, True], np.angle(np.exp(1j * values)), values)


def test_sums_and_differences_go_round_the_circle():
    origin = POINTS[0]
    close(SPACE.normalised(POINTS), on_circle(POINTS))
    close(SPACE.minus(POINTS, origin), on_circle(POINTS - origin))
    close(SPACE.plus(origin, POINTS), on_circle(origin + POINTS))
    close(SPACE.near(POINTS, origin) - origin, on_circle(POINTS - origin))
    found = np.zeros(3)
    for point in POINTS:
        geometry.minus(SPACE.struct(), found, point, origin)
        close(found, on_circle(point - origin))
        geometry.plus(SPACE.struct(), found, origin, point)
        close(found, on_circle(origin + point))


def test_the_mean_of_angles_is_the_direction_of_their_resultant():
    weights = np.arange(1, 9) / 36
    expected = np.angle(weights @ np.exp(1j * POINTS))
    expected[1] = weights @ POINTS[:, 1]
    close(SPACE.mean(POINTS, weights), expected)
    found = np.zeros(3)
    geometry.mean(SPACE.struct(), found, POINTS.T, weights)
    close(found, expected)


def test_half_a_turn_is_minus_pi_and_an_angle_in_range_keeps_its_bits():
    assert SPACE.normalised(np.array([np.pi, np.pi, 1e-20])).tolist() == [-np.pi, np.pi, 1e-20]
