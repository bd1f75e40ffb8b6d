"""A `FunctionSpec` as a C function that gives its value and its slope, within its bounds."""

from collections.abc import Sequence

import numpy as np

from statlin.export import expressions
from statlin.export.source import Source, block
from statlin.kernels.basics.bounds import Bounds
from statlin.models.building.description import PartDescription
from statlin.models.functions import Formulas, FunctionSpec, Matrices
from statlin.models.names import ModelNames
from statlin.models.rotation_maps import RotationFormulas, reads_rotation

HEAD = "static void {}(const context *c, const real *v, real *value, real *slope)"


def box(source: Source, name: str, bounds: Bounds) -> str:
    rows = zip(bounds.entries, bounds.low, bounds.high, strict=True)
    entries = [f"{{{j}, {source.number(low)}, {source.number(high)}}}" for j, low, high in rows]
    return source.table("bound", name, entries)


def write(
    source: Source,
    name: str,
    function: FunctionSpec,
    names: ModelNames,
    part: PartDescription,
    stds: Sequence[str],
) -> str:
    """Add a `formula` whose slope is in offsets at both ends, and return its name.

    stds: for each variable, its deviation as a C expression.
    """
    assert function.size is not None
    width = len(names.variables)
    inner = function.formulas if isinstance(function, RotationFormulas) else function
    bounds = _bounds_of(function, names, part)
    turned = names.rotations if reads_rotation(function, names) else ()
    if inner is function and not (bounds or turned) and function.is_affine(names.variables):
        return _bare(source, name, function, names)

    bare = _bare(source, f"{name}_as_written", inner, names)
    lines = []
    results = "value, slope"
    if inner is not function:
        lines += [f"real raw[{inner.size}];", f"real raw_slope[{inner.size} * {width}];"]
        results = "raw, raw_slope"
    call = f"{bare}, c, v, {width}, {inner.size}, {results}"
    if bounds:
        lines.append(f"const real std[] = {{{', '.join(stds[j] for j in bounds.entries)}}};")
        limits = box(source, f"{name}_bounds", bounds)
        lines.append(f"expand_within({call}, {limits}, std, {len(bounds)});")
    else:
        lines.append(f"expand({call});")
    if isinstance(function, RotationFormulas):
        lines += _from_quaternions(function, width)
    lines += [f"slope_in_turn(slope + {j}, {function.size}, {width}, v + {j});" for j in turned]
    return source.add("model", name, block(HEAD.format(name), lines))


def _bounds_of(function: FunctionSpec, names: ModelNames, part: PartDescription) -> Bounds:
    """Those that matter. A mean never leaves its bounds, so nothing need be mirrored."""
    is_general = isinstance(function, Matrices)
    ends = {name: ends for name, ends in part.bounds.items() if is_general or function.uses(name)}
    bounds = Bounds.among(names.variables, ends)
    is_clipped = any(names.variables[j] in part.clipped for j in bounds.entries)
    return bounds if is_clipped or not function.is_affine(names.variables) else Bounds()


def _bare(source: Source, name: str, function: FunctionSpec, names: ModelNames) -> str:
    if isinstance(function, Formulas):
        return expressions.with_slope(source, name, function.expressions, names)
    assert isinstance(function, Matrices)
    rows = function.size
    width = len(names.variables)
    padded = np.pad(function.A, [(0, 0), (0, width - function.A.shape[1])])
    A = source.reals(f"{name}_A", padded)
    lines = [
        f"copy(slope, {A}, {rows} * {width});",
        f"fill(value, 0.0, {rows});",
        f"add_product(value, {A}, v, {rows}, {width});",
    ]
    if function.B is None or not function.B.any():
        lines.append("(void)c;")
    else:
        B = source.reals(f"{name}_B", function.B)
        lines.append(f"add_product(value, {B}, c->u, {rows}, {len(names.inputs)});")
    source.make_room(variables=width, formulas=rows, slopes=rows * width)
    return source.add("model", name, block(HEAD.format(name), lines))


def _from_quaternions(function: RotationFormulas, width: int) -> list[str]:
    lines = []
    for j, place in enumerate(function.sources):
        row = f"slope + {j} * {width}"
        if j in function.rotations:
            quaternion = f"raw + {place - 1}, raw_slope + {place - 1} * {width}"
            lines.append(f"to_rotation(value + {j}, {row}, {quaternion}, {width});")
        elif not any(first < j < first + 3 for first in function.rotations):
            lines.append(f"value[{j}] = raw[{place}];")
            lines.append(f"copy({row}, raw_slope + {place} * {width}, {width});")
    return lines
