"""What a rule leaves for the Kalman step, and how a rule brings fields of its own."""

from statlin.backend import OPTIONAL, Addresses, Matrix, Struct, Vector, stage
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.tasks import run_all
from statlin.kernels.maps import Map


class RuleWork(Struct):
    """A rule's stages, which take this struct. The rule subclasses it with what they need."""

    stages: Addresses


class Linear(Struct):
    """f(x) ≈ value + H (x − at.mean) + omega·z, with z white, as a rule leaves it.

    H may have fewer columns than the state has entries; the rest are zero. Steps that never
    linearize leave fields out, so `CompiledRule.wire` is what checks that a rule has set them.
    """

    map: Map = OPTIONAL
    at: Belief = OPTIONAL
    value: Vector = OPTIONAL
    H: Matrix = OPTIONAL
    omega: Matrix = OPTIONAL
    UH: Matrix = OPTIONAL  # U Hᵀ: what each source of the belief does to the output
    cov: Matrix = OPTIONAL  # P, for networks that take moments in the square-root form
    rule_work: RuleWork = OPTIONAL  # a first-order rule needs none


@stage
def run_rule(linear: Linear) -> int:
    return run_all(linear.rule_work.stages, linear.rule_work)
