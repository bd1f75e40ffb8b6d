"""SymPy expressions, as trees over a fixed list of operations. No text is ever parsed.

A tree is a list of nodes, each after its operands, which it names by position. The root is last.
"""

import math
import sys
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from statlin.files import limits
from statlin.files.limits import Refusal
from statlin.files.objects import NEWER, Fields, Loaded, register, spend
from statlin.kernels.maps.operations import OPERATIONS, operation_of, sympy_class
from statlin.kernels.maps.tables import Grid
from statlin.models.networks.bnn import BNN
from statlin.support import checks
from statlin.support.facade import inside

if TYPE_CHECKING:
    from sympy import Basic

CONSTANTS = (
    *("Pi", "Exp1", "EulerGamma", "GoldenRatio", "Catalan", "Infinity", "NegativeInfinity"),
    *("NaN", "true", "false"),
)


def is_expression(thing: object) -> bool:
    is_sympy = "sympy" in sys.modules and isinstance(thing, sys.modules["sympy"].Basic)
    return is_sympy and not getattr(thing, "is_Matrix", False)


def _write(expression: "Basic") -> Fields:
    import sympy

    from statlin.kernels.maps.table_formulas import Lookup
    from statlin.models.networks.call_node import NetworkOutput

    constants = {getattr(sympy.S, name): name for name in CONSTANTS}
    nodes: list[list[object]] = []
    places: dict[Basic, int] = {}

    def place(node: "Basic", depth: int) -> int:
        limits.check("an expression's depth", depth, limits.DEPTH)
        if node in places:
            return places[node]
        name = type(node).__name__
        if node.is_Symbol:
            assumed = sorted(node.assumptions0.items() - sympy.Symbol("x").assumptions0.items())
            entry = ["Symbol", node.name, dict(assumed)]
        elif node.is_Rational:
            entry = ["Rational", int(node.p), int(node.q)]
        elif node.is_Float:
            sign, mantissa, exponent, _ = node._mpf_
            _, keywords = node.__getnewargs_ex__()  # SymPy tells the precision in no other way
            entry = ["Float", (-1) ** sign * int(mantissa), int(exponent), keywords["precision"]]
        elif node in constants:
            entry = [constants[node]]
        elif isinstance(node, Lookup):
            operands = [place(item, depth + 1) for item in node.args]
            entry = ["Lookup", node.grid, node.orders, *operands]
        elif isinstance(node, NetworkOutput):
            operands = [place(item, depth + 1) for item in node.args]
            entry = ["Network", node.bnn, node.label, node.output, *operands]
        elif operation_of(node):
            pairs = node.args if name == "Piecewise" else [node]
            entry = [name, *(place(item, depth + 1) for pair in pairs for item in pair.args)]
        else:
            raise TypeError(f"cannot save an expression with {name} in it: {checks.brief(node)}")
        places[node] = len(nodes)
        nodes.append(entry)
        return places[node]

    place(expression, 1)
    return {"nodes": nodes}


def _read(nodes: list[list[Loaded]]) -> "Basic":
    """The expression just as it was, with nothing worked out.

    A model will work it out, though, and 9^9^9 would never finish. So a copy is worked out here
    too, from the leaves up, with each step checked before it is taken.
    """
    from statlin.kernels.maps.formulas import real_symbol

    _measure(nodes)
    exact: list[Basic] = []
    worked: list[Basic] = []
    for name, *rest in nodes:
        if name in OPERATIONS:
            operands = [worked[k] for k in rest]
            _check_step(name, operands)
            rewrite = OPERATIONS[name].rewrite
            value = rewrite(*operands) if rewrite else _apply(name, operands)
            exact.append(_apply(name, [exact[k] for k in rest], evaluate=False))
        elif name == "Lookup":
            value = _look_up(worked, *rest)
            exact.append(_look_up(exact, *rest))
        elif name == "Network":
            value = _call_network(worked, *rest)
            exact.append(_call_network(exact, *rest))
        else:
            leaf = _leaf(name, *rest)
            exact.append(leaf)
            value = real_symbol(leaf.name) if name == "Symbol" else leaf
        _check_value(value)
        worked.append(value)
    return exact[-1]


def _look_up(known: list["Basic"], grid: Loaded, orders: Loaded, *operands: Loaded) -> "Basic":
    from statlin.kernels.maps.table_formulas import lookup

    checks.check_type("the table of a Lookup", grid, Grid)
    if not len(orders) == len(operands) == len(grid.knots):
        raise ValueError("a Lookup needs an order and an operand for each axis of its table")
    counts = [checks.as_count("the order of a table's slope", each, least=0) for each in orders]
    limits.check("the order of a table's slope", max(counts), limits.SLOPES)
    return lookup(grid, counts, *(known[k] for k in operands))


def _call_network(
    known: list["Basic"], bnn: Loaded, label: Loaded, output: Loaded, *operands: Loaded
) -> "Basic":
    from statlin.models.networks.call_node import output_at

    checks.check_type("the network of an expression", bnn, BNN)
    shape = inside(bnn).architecture
    chosen = checks.as_count("a network's output", output, least=0)
    if len(operands) != shape.inputs or chosen >= shape.outputs:
        raise ValueError("a Network needs one of its outputs, and an operand for each input")
    name = checks.as_name("a network's name", label)
    return output_at(bnn, name, chosen, *(known[k] for k in operands))


def _measure(nodes: list[list[Loaded]]) -> None:
    """Shared nodes can make a short list stand for an enormous tree."""
    sizes: list[int] = []
    depths: list[int] = []
    for name, *rest in nodes:
        operands = rest if name in OPERATIONS else []
        if name == "Lookup":
            operands = rest[2:]
        if name == "Network":
            operands = rest[3:]
        if not all(k in range(len(sizes)) for k in operands):
            raise ValueError("a node of an expression must come after its operands")
        sizes.append(1 + sum(sizes[k] for k in operands))
        depths.append(1 + max((depths[k] for k in operands), default=0))
        limits.check("an expression's depth", depths[-1], limits.DEPTH)
    spend("the number of nodes in its expressions", max(*sizes, len(nodes)), limits.NODES)


def _leaf(name: Loaded, *rest: Loaded) -> "Basic":
    import sympy

    if name in CONSTANTS:
        return getattr(sympy.S, name)
    if name == "Symbol":
        text, assumed = rest
        if not all(isinstance(value, bool) for value in assumed.values()):
            raise ValueError("a symbol's assumptions must be true or false")
        return sympy.Symbol(checks.as_name("a symbol's name", text), **assumed)
    if name not in ("Rational", "Float"):
        raise Refusal(f"an expression has the unknown operation {checks.brief(name)}; {NEWER}")
    if not all(map(checks.is_whole, rest)):  # SymPy would parse a string
        raise ValueError(f"a {name} is made of whole numbers")
    limits.check("the bits in a number", max(abs(n).bit_length() for n in rest), limits.BITS)
    if name == "Rational":
        top, bottom = rest
        return sympy.Rational(top, checks.as_count("a denominator", bottom))
    mantissa, exponent, precision = rest
    bits = checks.as_count("a precision", precision)
    limits.check("the bits in a number", max(bits, abs(exponent) // 4), limits.BITS)
    return sympy.Float(mantissa * sympy.Integer(2) ** exponent, precision=bits)


def _apply(name: str, operands: list["Basic"], **options: bool) -> "Basic":
    if name == "Piecewise":
        operands = list(zip(operands[::2], operands[1::2], strict=True))
    return sympy_class(name)(*operands, **options)


def _bits(number: "Basic") -> int:
    return int(max(abs(number.p), number.q)).bit_length() if number.is_Rational else 0


def _check_step(name: str, operands: list["Basic"]) -> None:
    """Refuse the steps at which SymPy would make huge exact numbers or polynomials."""
    import sympy

    if name in ("Max", "Min"):
        limits.check(f"the number of operands of {name}", len(operands), limits.RIVALS)
    if name == "Mod":
        limits.check("the number of terms inside Mod", max(map(_terms, operands)), limits.TERMS)
    if name in ("Add", "Mul"):
        bits = sum(_bits(item.as_coeff_Mul()[0]) for item in operands)
        limits.check("the bits in the numbers of one sum or product", bits, 64 * limits.BITS)
    if name == "Mul":  # roots of one number are merged
        powers = [part for item in operands for part in sympy.Mul.make_args(item) if part.is_Pow]
        roots = [part.exp.q for part in powers if part.base.is_Rational and part.exp.is_Rational]
        limits.check("the root of an exact number", math.lcm(*roots), limits.POWER)
    if name in ("gamma", "loggamma") and operands[0].is_Rational:
        limits.check(f"the argument of {name}", abs(operands[0]), limits.POWER)
    if name in ("Pow", "exp", "expm1"):
        base, exponent = operands if name == "Pow" else (sympy.E, *operands)
        for factor in sympy.Mul.make_args(base):
            inner, power = factor.as_base_exp()
            _check_power(inner, power * exponent)


def _terms(value: "Basic") -> int:
    """A bound on how many there are once it is multiplied out, which stops just past the limit."""
    counts = [_terms(item) for item in value.args] or [1]
    if value.is_Pow and value.exp.is_Rational:
        power = int(abs(value.exp))
        return min(
            math.comb(counts[0] + power, power) if power > 1 else counts[0], limits.TERMS + 1
        )
    total = sum(counts) if value.is_Add else math.prod(counts) if value.is_Mul else max(counts)
    return min(total, limits.TERMS + 1)


def _check_power(base: "Basic", exponent: "Basic") -> None:
    import sympy

    if base is not sympy.E:
        number = exponent.as_coeff_Add()[0]
        if number.is_finite:
            limits.check("an exponent", abs(number), limits.POWER)
        if base.is_Rational and number.is_Rational and abs(base) != 1:
            limits.check("the root of an exact number", number.q, limits.POWER)
            limits.check("the bits in a power", _bits(base) * abs(number.p), 64 * limits.BITS)
    for product in exponent.atoms(sympy.Mul):  # exp(n log b) becomes b^n
        number, factors = product.as_coeff_mul()
        logs = [factor for factor in factors if isinstance(factor, sympy.log)]
        if logs and all(factor in logs or factor.is_number for factor in factors):
            for factor in sympy.Mul.make_args(logs[0].args[0]):
                _check_power(factor, number)


def _check_value(value: "Basic") -> None:
    import sympy

    if not isinstance(value, sympy.Expr):
        return
    for term in sympy.Add.make_args(value):
        number = term.as_coeff_Mul()[0]
        limits.check("the bits in a number", _bits(number), limits.BITS)
    if value.is_number:
        size = abs(value.evalf(5))
        if size.is_Float and size and not -4 * limits.BITS < sympy.log(size, 2) < limits.BITS:
            raise Refusal(f"a number in an expression is over the limit of {limits.BITS:,} bits")


def _read_array(shape: list[int], entries: list[Loaded]) -> NDArray[np.object_]:
    array = np.empty(len(entries), dtype=object)
    array[:] = [as_entry(entry) for entry in entries]
    return array.reshape(shape)


def as_entry(value: Loaded) -> "Basic | float":
    """Text must never reach SymPy, which would run it."""
    if not is_expression(value) and not isinstance(value, (int, float)):
        raise ValueError(f"expected an expression or a number, got {checks.brief(value)}")
    return value


register("Expression", is_expression, _write, _read, is_part=True)
register(
    "ExpressionArray",
    lambda thing: isinstance(thing, np.ndarray) and thing.dtype == object,
    lambda array: {"shape": array.shape, "entries": list(array.flat)},
    _read_array,
    is_part=True,
)
