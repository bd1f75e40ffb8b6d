"""The compiled core: structs in, structs out, and no allocation.

    maps, formulas, callbacks, flow, exact, network, unknowns    what a model computes
    rules                                                        y ≈ H x + b + e around a belief
    sqrt, dense, diffuse, update                                 one Kalman step
    outliers, adapt, iterate                                     its variants
    layers, activations, likelihoods, learning, kbnn             networks, and training them
    driver, smoother, sampling                                   the walks over rows

A factor U is upper triangular, with P = UᵀU. Each of its rows is one independent source of
uncertainty. A stage returns a status from `status`, which is zero when all is well.
"""
