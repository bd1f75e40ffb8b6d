"""What a stage can report, and how that reads after the name of the part that reported it."""

OK = 0
RAISED = 1  # a Python callable raised; its own exception says more
NOT_FINITE = 2
BAD_NOISE = 3
NOT_POSITIVE = 4
UNEVEN_TIMES = 5
PART_OF_A_STEP = 6
TOO_STIFF = 7
CONTRADICTION = 8
OUT_OF_ROWS = 9
MISSING_INPUT = 10
INFINITE_DATA = 11
OUT_OF_DOMAIN = 12  # it raised as math.sqrt(-1) does, so a trial point may be withdrawn
NO_DENSITY = 13
IMPOSSIBLE = 14
INTERRUPTED = 20  # by Ctrl-C, during a pause; see `maps.spend`
TOO_MANY_STEPS = 21
PART_OF_A_ROTATION = 30

REASONS = {
    NOT_FINITE: "returned NaN or infinity",
    BAD_NOISE: "must be a finite, symmetric and positive semidefinite covariance",
    NOT_POSITIVE: 'met a covariance that rounding has made indefinite; use form="sqrt"',
    UNEVEN_TIMES: (
        "takes one step per row, but the times are uneven; give Discrete its dt, let f use dt, "
        "or use Continuous"
    ),
    PART_OF_A_STEP: "cannot take a fraction of a step; use Continuous, or let f use dt",
    TOO_STIFF: "is too stiff or too discontinuous to integrate; give Continuous a max_step",
    CONTRADICTION: "has no noise, yet disagrees with what is already known exactly; R is too small",
    OUT_OF_ROWS: "varies by row, and has no entry for this one",
    MISSING_INPUT: "needs an input u that is NaN or was never given",
    INFINITE_DATA: "was given an infinite y; it must be finite, or NaN where missing",
    PART_OF_A_ROTATION: "was given a rotation that is partly NaN; give all its entries, or none",
    NO_DENSITY: "has a singular R, so no particle can match it; give every output some noise",
    IMPOSSIBLE: "gave a measurement whose likelihood is zero for every particle",
    TOO_MANY_STEPS: (
        "would take over 1e15 steps of its dt or max_step to cross the gap; check the times' units"
    ),
}

# Warnings are bits, gathered over a run.
WIDE_ANGLE = 1
LOST_DIGITS = 2
LOCKED_OUT = 4
COARSE_STEPS = 8
FAR_START = 16
DEGENERATE = 32
IMPOVERISHED = 64
FEW_PATHS = 128
UNMIXED = 256
NOISY_START = 512
OUTSIDE_DATA = 1024

WARNINGS = {
    OUTSIDE_DATA: (
        "a learned function is being used well outside its data, where it falls back on its "
        "nominal value with a wide band; has_data tells where, and learning from such data mends it"
    ),
    WIDE_ANGLE: (
        "a sigma point lies more than π from the mean in an angle, so it wraps and the variance "
        "comes out too small; use a smaller alpha, a narrower belief or the Taylor rule"
    ),
    LOST_DIGITS: (
        'the dense form has lost most of its digits to rounding; use form="sqrt", and inf for a '
        "prior that is meant to be vague"
    ),
    LOCKED_OUT: (
        "the gate has rejected many measurements in a row, so the filter may be lost and locking "
        "out good data; raise Q or R, or use Huber"
    ),
    FAR_START: (
        "a nonlinear sensor resolved the diffuse prior far from where it was linearized, so the "
        "estimate is wrong and overconfident; give the prior a better mean, or use iterations=20"
    ),
    NOISY_START: (
        "a callable has noise in its values, as from float32, so its slopes can seem to resolve a "
        "diffuse direction that no sensor sees; give it a jacobian, or give the prior finite "
        "variances"
    ),
    COARSE_STEPS: "max_step is too long to integrate these dynamics accurately",
    DEGENERATE: (
        "the particle filter has degenerated: a few particles hold all the weight, so the estimate "
        "is poor and overconfident; use more particles, a narrower prior or a larger R"
    ),
    IMPOVERISHED: (
        "the particle filter has degenerated: resampling has left only a few values of a state "
        "that takes no noise; give it some Q or drift, or use more particles"
    ),
    FEW_PATHS: (
        "the particle smoother has degenerated: its paths pass through only a few particles, so "
        "it is overconfident there; use more particles, or a Q that is not singular"
    ),
    UNMIXED: (
        "the data leave a mode's diffuse prior unresolved, and until then the modes cannot mix; "
        "give the states that no sensor sees a finite prior"
    ),
}
