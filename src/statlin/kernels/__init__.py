"""The compiled core: structs in, structs out, and no allocation.

    maps, formulas, callbacks, flow, exact, network, unknowns    what a model computes
    rules                                                        y ≈ H x + b + e around a belief
    sqrt, dense, diffuse, update                                 one Kalman step
    opening, ledger                                              the steps of a diffuse start
    outliers, adapt, relearn, iterate, steady                    its variants
    layers, activations, likelihoods, learning, kbnn             networks, and training them
    driver, smoother, adjoint, sampling, free_run                the walks over rows
    many, sharing                                                and over series
    cloud, dice, paths, particles, backward, ensemble            beliefs that are samples
    mixture, modes                                               beliefs that are mixtures

A factor U is upper triangular, with P = UᵀU. Each of its rows is one independent source of
uncertainty. A stage returns a status from `status`, which is zero when all is well.
"""
