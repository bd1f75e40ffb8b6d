"""Gaussians, and the rules that go with them."""

from typing import Any

import numpy as np

from statlin import gaussian, rules
from statlin.files.objects import Fields, register, register_plain, shaped
from statlin.gaussian import Contents, DiagonalBlocks, Gaussian
from statlin.support import checks
from statlin.support.facade import inside


def write_gaussian(belief: Gaussian) -> Fields:
    """In the form in which it is held, since any other would round."""
    parts = inside(belief)
    fields = {
        "mean": parts.mean,
        "variances": parts.variances,
        "cov": parts.cov,
        "factor": parts.sources,
        "blocks": parts.blocks and [{"C": block.C, "B": block.B} for block in parts.blocks],
        "diffuse": parts.flat,
        "rule": parts.rule and rules.learned_with(belief, parts.rule),
        "joint": parts.has_states or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def read_gaussian(
    mean: Any,
    variances: Any = None,
    cov: Any = None,
    factor: Any = None,
    blocks: Any = None,
    diffuse: Any = None,
    rule: Any = None,
    joint: bool = False,
) -> Gaussian:
    is_single, size = mean.ndim == 1, mean.shape[-1]
    shaped("mean", mean, *[None] * (1 if is_single else 2))
    if sum(form is not None for form in (variances, cov, factor, blocks)) != 1:
        raise ValueError("a Gaussian needs just one of variances, cov, factor and blocks")
    if variances is not None:
        checks.as_covariance("variances", shaped("variances", variances, size))
    if cov is not None:
        shaped("cov", cov, *(mean.shape if cov.ndim == 3 else [size]), size)
    if blocks is not None:
        blocks = tuple(_as_block(**block) for block in blocks)
        if sum(_size(block) for block in blocks) != size:
            raise ValueError(f"the blocks of a Gaussian must cover its {size} entries")
    for name, rows in (("factor", factor), ("diffuse", diffuse)):
        if rows is not None:
            shaped(name, rows, None, size)
    if is_single:
        checks.refuse_where("mean", ~np.isfinite(mean), mean, "must be finite")
    rule = None if rule is None else rules.as_rule(rule)
    return gaussian.assemble(
        Contents(mean, variances, cov, factor, diffuse, rule, bool(joint), blocks)
    )


def _as_block(C: Any, B: Any) -> DiagonalBlocks:
    width = C.shape[-1]
    if B is None:
        return DiagonalBlocks(np.ascontiguousarray(shaped("C", C, None, width, width)))
    pair = shaped("C", C, width, width), shaped("B", B, len(B), len(B))
    return DiagonalBlocks(*map(np.ascontiguousarray, pair))


def _size(block: DiagonalBlocks) -> int:
    return int(block.C.shape[-1]) * len(block.C if block.B is None else block.B)


register("Gaussian", Gaussian, write_gaussian, read_gaussian)
register_plain("Taylor", rules.Taylor)
register_plain("Unscented", rules.Unscented, "alpha", "beta", "kappa")
register_plain("GaussHermite", rules.GaussHermite, "order")
register_plain("Moments", rules.Moments, "spread", "omega_scale")
