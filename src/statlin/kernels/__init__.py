"""The compiled core: structs in, structs out, and no allocation.

    basics       linear algebra, the geometry of angles and rotations, and the statuses
    maps         what a model computes: matrices, formulas, callbacks and differential equations
    kalman       linearizing, one Kalman step in either form, and the driver that walks the rows
    diffuse      the start from a prior that knows nothing
    variants     what may be added to a step: iteration, outlier rules and adaptation
    smoothers    the backward passes
    runs         other walks over rows: simulating, running free, and many series at once
    networks     neural networks: their moments, and training them
    samples      beliefs that are particles or ensembles
    imm          beliefs that are mixtures

The kernels' own words:

    kernel       a function that is compiled into whatever calls it
    stage        a function of one struct that is compiled alone and called by its address; it
                 returns a status, which is zero when all is well
    task         a stage with a struct of its own, through which a feature joins a step
    step         a prediction, or one sensor's update: lists of stages, and their arrays
    plan         the steps of one model
    run          a plan at work on rows of data
    shadow       a struct's twin whose sizes and stages are constants, for `backend.specialise`
    source       one independent cause of uncertainty, written as the row of its effects
    root         an upper triangular factor U with P = UᵀU, whose rows are sources
    spread       how a belief holds its covariance: U in the square-root form, P in the dense one
    joint        the root of [y, x] together, whose first rows are [S½, W]
    floor        the size below which an output's deviation is only rounding
    verdict      how a measurement compared with its prediction
    flat         a source of infinite variance; an output that reaches one resolves it
    opening      the plan that serves while the belief has flat sources
    ledger       what the data say of the flat sources, kept as least squares equations
    twin         the same step, taken on the ledger's belief
    passenger    an entry of the belief that no model reads, but that updates reach
    tape         what a forward pass writes down for a backward one
    guide        a trajectory to linearize about, in place of the filter's own mean
    coast        to move only the mean, once the covariance has stopped changing
    trace        the slope of a run with no noise, in its first state
"""
