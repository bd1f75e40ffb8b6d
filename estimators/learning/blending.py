"""A weighted mean of candidates, with the weights that predict the left-out rows best.

A few folds rank candidates poorly, so the best one is often only the luckiest. A blend hedges that,
and with the physics among its parts it also shrinks what belongs to these records alone. This is
known as stacking.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize

from statlin.estimators.learning.candidates import Candidate
from statlin.estimators.learning.evidence import Weights
from statlin.estimators.learning.validation import Folds
from statlin.support.checks import Array, Mask

PREMIUM = 1.02  # the factor on the RMS error that leaning toward the physics may cost


def blend(parts: Sequence[Candidate], counts: Mask, folds: Folds) -> Candidate:
    """Its `misses` are still those of its heaviest part, so it has yet to be judged.

    parts: the physics comes first.
    counts: by range and output, whether its errors count.
    """
    products = _products(parts, counts, folds)
    shares = _hedged_shares(products.sum(axis=0))
    # A fold is predicted by shares that were chosen without it, so the blend's score is fair.
    of_blocks = np.array([block.fold for block in folds.blocks])
    left_out = []
    for fold in range(folds.total):
        own = _hedged_shares(products[of_blocks != fold].sum(axis=0))
        left_out.append(own @ [part.left_out[fold] for part in parts])
    # The physics has no prior on the weights to hand on.
    heaviest = parts[1 + int(np.argmax(shares[1:]))]
    return heaviest._replace(
        fit=replace(heaviest.fit, weights=_mixture(parts, shares)),
        left_out=np.array(left_out),
        scatter=0.0,  # its band has its parts' widening in it
    )


def _products(parts: Sequence[Candidate], counts: Mask, folds: Folds) -> Array:
    """For each block, the matrix whose quadratic form in the shares is a blend's cost there."""
    products = np.zeros((len(folds.blocks), len(parts), len(parts)))
    for reach, output in zip(*np.nonzero(counts), strict=True):
        own = [part.misses.of(reach, output) for part in parts]
        blocks = own[0][0]
        misses = np.array([values for _, values in own])
        scored = np.unique(blocks)
        by_block = [misses[:, blocks == k] for k in scored]
        means = np.array([each @ each.T / each.shape[1] for each in by_block])
        # So that neither the hardest blocks nor the easiest decide alone.
        scales = means[:, 0, 0] + np.median(means[:, 0, 0])
        for k, mean, scale in zip(scored, means, scales, strict=True):
            products[k] += folds.blocks[k].rows * mean / (scale or 1.0)
    return products


def _hedged_shares(product: Array) -> Array:
    """The best shares, moved toward the physics as far as costs next to nothing.

    The blocks of one record have its peculiarities in common, so they overrate what was learned.
    """
    best = _shares(product)
    physics = np.eye(len(best))[0]
    limit = PREMIUM**2 * (best @ product @ best)

    def excess(way: float) -> float:
        shares = best + way * (physics - best)
        return float(shares @ product @ shares - limit)

    way = optimize.brentq(excess, 0, 1) if excess(0) < 0 < excess(1) else float(excess(1) <= 0)
    return np.asarray(best + way * (physics - best))


def _shares(product: Array) -> Array:
    """The s ≥ 0 with sum 1 that minimise sᵀ product s."""
    values, vectors = np.linalg.eigh(product / (product[0, 0] or 1.0))
    root = (vectors * np.sqrt(values.clip(0))).T
    # The last line pulls their sum toward 1. Being homogeneous, the rest leaves their ratios alone.
    lines = np.vstack([root, np.ones(len(root))])
    found = optimize.nnls(lines, np.append(np.zeros(len(root)), 1.0))[0]
    return np.asarray(found / found.sum())


def _mixture(parts: Sequence[Candidate], shares: Array) -> Weights:
    """The band takes in each part's own, and how far the parts lie apart."""
    mean = shares @ [part.fit.weights.mean for part in parts]
    sources = []
    for part, share in zip(parts, shares, strict=True):
        if share > 0:
            weights = part.fit.weights
            sources.append(np.sqrt(share * part.widening) * weights.root.T)
            sources.append(np.sqrt(share) * (weights.mean - mean))
    upper = np.asarray(np.linalg.qr(np.vstack(sources), mode="r"))
    return Weights(mean, upper.T, 0.0)
