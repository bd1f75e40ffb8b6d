"""All that a model's physics needs to know of a network inside it."""

from statlin.backend import OPTIONAL, Address, Matrix, Struct, Vector


class Approximator(Struct):
    """y ≈ value + H (w − its mean) + J (z − its mean) + e, with e ~ N(0, omega).

    The caller writes `inputs`, and for `forward` also `spread` and the two covariances. It then
    calls one of the forward stages, and `backward` if it wants the slopes. Each kind of network
    extends this struct with fields of its own.
    """

    forward: Address  # writes the mean of y to `value`, when z or w has spread
    at_mean: Address  # writes `value` for z and w at their means
    backward: Address  # after either: writes H, J and omega
    spread: float  # the factor on the weights' covariance
    inputs: Vector  # the mean of z
    input_cov: Matrix = OPTIONAL  # Cov(z, z), in its leading rows and columns
    cross_cov: Matrix = OPTIONAL  # Cov(z, w), in its leading rows
    w: Vector
    value: Vector
    H: Matrix
    J: Matrix
    omega: Matrix
    strays: int  # how many calls in a row were far from its data, if it knows where those lie
