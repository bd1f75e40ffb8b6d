"""Gaussians, and the rules that go with them."""

import numpy as np

from statlin import gaussian, rules
from statlin.backend import Indices
from statlin.files.objects import Fields, Loaded, register, register_plain, shaped
from statlin.gaussian import Contents, DiagonalBlocks, Gaussian, UncertainPart
from statlin.models.open_functions import FittedLayers
from statlin.support import checks
from statlin.support.facade import inside


def write_gaussian(belief: Gaussian) -> Fields:
    fields = inside(belief).saved_fields()
    if "rule" in fields:  # a user's own cannot be saved, but what it means for the weights can
        fields["rule"] = rules.learned_with(belief, rules.Moments())
    return fields


def read_gaussian(
    mean: Loaded,
    variances: Loaded = None,
    cov: Loaded = None,
    factor: Loaded = None,
    blocks: Loaded = None,
    diffuse: Loaded = None,
    rule: Loaded = None,
    joint: bool = False,
    fitted: Loaded = None,
    part: Loaded = None,
) -> Gaussian:
    is_single = mean.ndim == 1
    size = mean.shape[-1]
    shaped("mean", mean, *[None] * (1 if is_single else 2))
    if sum(form is not None for form in (variances, cov, factor, blocks, part)) != 1:
        raise ValueError("a Gaussian needs just one of variances, cov, factor, blocks and part")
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
    contents = Contents.from_saved(
        mean=mean,
        variances=variances,
        cov=cov,
        factor=factor,
        blocks=blocks,
        diffuse=diffuse,
        rule=None if rule is None else rules.as_rule(rule),
        joint=bool(joint),
    )
    if fitted is not None:
        checks.check_type("fitted", fitted, FittedLayers)
    if part is not None:
        part = _as_part(len(shaped("mean", mean, None)), **part)
    return gaussian.assemble(contents._replace(fitted=fitted, part=part))


def as_entries(value: Loaded, size: int) -> Indices:
    """Some of a vector's entries. Kernels trust them to lie within it."""
    entries = shaped("entries", value, None, dtype=np.int64)
    if not len(entries) or entries.min() < 0 or entries.max() >= size:
        raise ValueError(f"entries must be some of the first {size} whole numbers")
    if (np.diff(entries) <= 0).any():
        raise ValueError("entries must be in increasing order")
    return np.ascontiguousarray(entries)


def _as_part(size: int, entries: Loaded, cov: Loaded) -> UncertainPart:
    chosen = as_entries(entries, size)
    return UncertainPart(chosen, shaped("cov", cov, len(chosen), len(chosen)))


def _as_block(C: Loaded, B: Loaded) -> DiagonalBlocks:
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
