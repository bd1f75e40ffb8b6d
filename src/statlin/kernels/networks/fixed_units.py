"""A network whose hidden layer is fixed, so that it is linear in its weights.

    y = trust(z) · W [1, z, erf(A z + c)] + (1 − trust(z)) · T [1, z]
    z = (arguments − centre) / reach

`trust` is 1 near the places that the data visited, and falls to 0 away from them, where only the
trend T is left. What it takes from the mean, it gives back as variance. The slope leaves out that
of `trust`, which is ignorance and not physics. It can reverse the function's own, and would push a
filter further from the data.

For a Gaussian a with mean μ and variance v, E erf(a) = erf(μ / √(1 + 2v)). The derivatives of that
in μ are the expected derivatives of erf, and they give the slope and Omega.
"""

import math

from statlin.backend import Fixed, Matrix, Vector, kernel, stage
from statlin.kernels.basics.linalg import add, assign, clear, dot, fill
from statlin.kernels.basics.status import OK
from statlin.kernels.networks.approximator import Approximator

SATURATED = 5.5  # beyond this, erf is ±1 to rounding
FADE = 0.5  # the distance over which trust falls to zero
TREND_DOUBT = 0.5  # a trend's deviation over its value, so that its band reaches back to zero
TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


class FixedUnits(Approximator):
    """`w` has one row of weights after another, each as long as `features`."""

    centre: Vector
    reach: Vector
    A: Matrix
    c: Vector
    white: Vector  # a variance that each output has besides

    landmarks: Matrix  # values of z that the data visited; with none, all are trusted
    radius: float  # of full trust around each
    trend: Matrix
    unseen: Vector  # of each output, where there are no data
    warns: Fixed

    z: Vector
    z_cov: Matrix
    features: Vector
    levels: Vector  # each unit's μ·shrink
    shrinks: Vector  # 1/√(1 + 2v)
    untrusted: Vector  # the outputs before trust is applied
    planes: Vector  # the trend's
    trust: float
    has_spread: int
    curvature: Matrix  # scratch for one output's expected second derivatives
    product: Matrix
    skew: Vector  # and its third, along each argument


@kernel
def _find_trust(net: FixedUnits) -> None:
    """A smooth step in the distance to the nearest landmark."""
    net.trust = 1.0
    if len(net.landmarks) == 0:
        return
    least = math.inf
    for k in range(len(net.landmarks)):
        squared = 0.0
        for i in range(len(net.z)):
            squared += (net.z[i] - net.landmarks[k, i]) ** 2
        if squared <= net.radius**2:
            return
        least = min(least, squared)
    gone = min((math.sqrt(least) - net.radius) / FADE, 1.0)
    net.trust = 1.0 - gone * gone * (3.0 - 2.0 * gone)


@kernel
def _evaluate(net: FixedUnits) -> None:
    z = net.z
    features = net.features
    features[0] = 1.0
    for i in range(len(z)):
        z[i] = (net.inputs[i] - net.centre[i]) / net.reach[i]
        features[1 + i] = z[i]
    units = features[1 + len(z) :]
    for j in range(len(units)):
        level = (dot(net.A[j], z) + net.c[j]) * net.shrinks[j]
        net.levels[j] = level
        units[j] = math.copysign(1.0, level) if abs(level) > SATURATED else math.erf(level)
    _find_trust(net)
    for k in range(len(net.value)):
        net.untrusted[k] = dot(features, net.w[k * len(features) :])
        net.planes[k] = dot(net.trend[k], features)
        net.value[k] = net.trust * net.untrusted[k] + (1.0 - net.trust) * net.planes[k]
    net.strays = net.strays + 1 if net.warns and net.trust < 0.5 else 0


@stage
def at_mean(net: FixedUnits) -> int:
    if net.has_spread:
        fill(net.shrinks, 1.0)
        net.has_spread = 0
    _evaluate(net)
    return OK


@stage
def forward(net: FixedUnits) -> int:
    """The mean over the arguments' spread."""
    net.has_spread = 1
    for i in range(len(net.z)):
        for m in range(len(net.z)):
            net.z_cov[i, m] = net.input_cov[i, m] / (net.reach[i] * net.reach[m])
    for j in range(len(net.c)):
        variance = 0.0
        for i in range(len(net.z)):
            if net.A[j, i] != 0.0:  # most units read one or two arguments
                variance += net.A[j, i] * dot(net.z_cov[i], net.A[j])
        net.shrinks[j] = 1.0 / math.sqrt(1.0 + 2.0 * max(variance, 0.0))
    _evaluate(net)
    return OK


@kernel
def _add_bends(net: FixedUnits, j: int, slope: float) -> None:
    """Add unit j's second and third derivatives, given its first."""
    a = net.A[j]
    level = net.levels[j]
    shrink = net.shrinks[j]
    second = -2.0 * level * shrink * slope
    third = (4.0 * level * level - 2.0) * shrink * shrink * slope
    for i in range(len(a)):
        if a[i] != 0.0:
            add(net.curvature[i], second * a[i], a)
            net.skew[i] += third * a[i] * a[i] * a[i]


@kernel
def _variance_of_bends(net: FixedUnits) -> float:
    """What a straight line leaves over, from the next two terms of Hermite's series."""
    size = len(net.z)
    total = 0.0
    for i in range(size):
        for m in range(size):
            net.product[i, m] = dot(net.curvature[i], net.z_cov[m])
    for i in range(size):
        total += net.skew[i] ** 2 * net.z_cov[i, i] ** 3 / 6.0
        for m in range(size):
            total += net.product[i, m] * net.product[m, i] / 2.0
    return total


@stage
def backward(net: FixedUnits) -> int:
    count = len(net.features)
    size = len(net.z)
    for k in range(len(net.value)):
        weights = net.w[k * count : (k + 1) * count]
        assign(net.H[k][k * count : (k + 1) * count], net.trust, net.features)
        J = net.J[k]
        assign(J, 1.0, weights[1:])
        clear(net.curvature)
        fill(net.skew, 0.0)
        for j in range(len(net.c)):
            level = net.levels[j]
            if abs(level) > SATURATED:
                continue
            bump = TWO_OVER_ROOT_PI * net.shrinks[j] * math.exp(-level * level)
            slope = weights[1 + size + j] * bump
            add(J, slope, net.A[j])
            if net.has_spread:
                _add_bends(net, j, slope)
        for i in range(size):
            J[i] = (net.trust * J[i] + (1.0 - net.trust) * net.trend[k, 1 + i]) / net.reach[i]
        plane = net.planes[k]
        doubt = (net.untrusted[k] - plane) ** 2 + (TREND_DOUBT * plane) ** 2 + net.unseen[k]
        net.omega[k, k] = net.white[k] + (1.0 - net.trust) ** 2 * doubt
        if net.has_spread:
            net.omega[k, k] += net.trust**2 * _variance_of_bends(net)
    return OK
