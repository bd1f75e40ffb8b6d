"""SymPy expressions as maps: differentiated, then written straight to LLVM.

No source text is generated, so no name from a model can become code, and a model compiles in
milliseconds. This module imports SymPy, so it is itself imported on first use.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any

import sympy
from llvmlite import ir

from statlin.backend import Struct, native
from statlin.kernels.maps import Formula, Given

Names = tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]
DOUBLE, WORD = ir.DoubleType(), ir.IntType(64)
LIBRARY = {
    **{name: name for name in ("tan", "asin", "acos", "atan", "atan2", "exp", "log")},
    **{name: name for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc")},
    "sin": "llvm.sin.f64",  # as intrinsics, the two of one angle become one call
    "cos": "llvm.cos.f64",
    "Abs": "llvm.fabs.f64",
    "floor": "llvm.floor.f64",
    "ceiling": "llvm.ceil.f64",
    "gamma": "tgamma",
    "loggamma": "lgamma",
    "Max": "llvm.maximum.f64",
    "Min": "llvm.minimum.f64",
}
REWRITTEN: dict[str, Callable[..., Any]] = {
    "sec": lambda x: 1 / sympy.cos(x),
    "csc": lambda x: 1 / sympy.sin(x),
    "cot": lambda x: sympy.Pow(sympy.tan(x), -1),
    "sech": lambda x: 1 / sympy.cosh(x),
    "coth": lambda x: sympy.Pow(sympy.tanh(x), -1),
    "Mod": lambda x, y: x - y * sympy.floor(x / y),
    "frac": lambda x: x - sympy.floor(x),
    "sinc": lambda x: sympy.Piecewise((1 - x**2 / 6, x**2 < 1e-8), (sympy.sin(x) / x, True)),
}


def normalise(expression: Any) -> Any:
    """The expression over real symbols, which are told apart by name alone."""
    expression = sympy.sympify(expression, strict=True)
    real = {symbol: real_symbol(symbol.name) for symbol in expression.free_symbols}
    return expression.xreplace(real).replace(
        lambda node: type(node).__name__ in REWRITTEN,
        lambda node: REWRITTEN[type(node).__name__](*node.args),
    )


def real_symbol(name: str) -> Any:
    return sympy.Symbol(name, real=True)


class _RealAbs(sympy.Function):  # type: ignore[misc]
    """SymPy differentiates |x| through complex parts unless it can prove x real."""

    def fdiff(self, argindex: int = 1) -> Any:
        return sympy.sign(self.args[0])


class _Jump(sympy.Function):  # type: ignore[misc]
    """Marks a function that is flat wherever it has a slope."""

    def _eval_derivative(self, symbol: Any) -> Any:
        return sympy.S.Zero


@lru_cache(maxsize=4096)
def derivative(expression: Any, name: str) -> Any:
    jumps = (sympy.sign, sympy.floor, sympy.ceiling, sympy.Heaviside)
    marked = expression.replace(lambda node: isinstance(node, jumps), _Jump)
    slope = marked.replace(sympy.Abs, _RealAbs).diff(real_symbol(name))
    return slope.replace(_RealAbs, sympy.Abs).replace(_Jump, lambda inner: inner)


@lru_cache(maxsize=4096)
def is_affine(expression: Any, names: tuple[str, ...]) -> bool:
    """Whether the expression is a polynomial of first degree in the named variables."""
    variables = {real_symbol(name) for name in names}
    for node in sympy.preorder_traversal(expression):
        is_function = isinstance(node, (sympy.core.function.Application, sympy.Piecewise))
        if isinstance(node, sympy.Piecewise):
            is_function = any(variables & piece.cond.free_symbols for piece in node.args)
        if is_function and variables & node.free_symbols:
            return False
    return not any(variables & derivative(expression, name).free_symbols for name in names)


class _Writer:
    """Writes one function of a `Formula`. Equal subexpressions are computed once."""

    def __init__(self, module: Any, name: str) -> None:
        function = ir.Function(module, ir.FunctionType(WORD, [WORD.as_pointer()]), name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.struct = function.args[0]
        self.known: dict[Any, Any] = {}

    def field(self, struct: Any, kind: type[Struct], name: str, as_type: Any) -> Any:
        word = self.builder.gep(struct, [WORD(kind.layout[name].offset)])
        return self.builder.load(self.builder.bitcast(word, as_type.as_pointer()))

    def entry(self, name: str, k: int, struct: Any = None, kind: type[Struct] = Formula) -> Any:
        array = self.field(struct or self.struct, kind, name, DOUBLE.as_pointer())
        return self.builder.gep(array, [WORD(k)])

    def read_symbols(self, names: Names) -> None:
        given = self.field(self.struct, Formula, "given", WORD.as_pointer())
        for name in ("t", "dt"):
            self.known[real_symbol(name)] = self.field(given, Given, name, DOUBLE)
        variables, inputs, params = names
        places = [(name, self.entry("params", k)) for k, name in enumerate(params)]
        places += [(name, self.entry("u", k, given, Given)) for k, name in enumerate(inputs)]
        places += [(name, self.entry("x", k)) for k, name in enumerate(variables)]
        for name, place in places:  # a variable shadows the input or parameter of its name
            self.known[real_symbol(name)] = self.builder.load(place)

    def store(self, name: str, expressions: Sequence[Any]) -> None:
        for k, expression in enumerate(expressions):
            self.builder.store(self.write(expression), self.entry(name, k))

    def write(self, node: Any) -> Any:
        if node not in self.known:
            self.known[node] = self._write_new(node)
        return self.known[node]

    def _call(self, name: str, *args: Any) -> Any:
        module = self.builder.module
        signature = ir.FunctionType(DOUBLE, [DOUBLE] * len(args))
        return self.builder.call(
            module.globals.get(name) or ir.Function(module, signature, name), args
        )

    def _power(self, base: Any, exponent: Any) -> Any:
        if exponent.is_Number and exponent < 0:
            return self.builder.fdiv(DOUBLE(1), self._power(base, -exponent))
        if exponent.is_Number and exponent <= 16 and float(2 * exponent).is_integer():
            whole, half = divmod(int(2 * exponent), 2)
            root = [self._call("llvm.sqrt.f64", self.write(base))] if half else []
            return reduce(self.builder.fmul, [self.write(base)] * whole + root, DOUBLE(1))
        return self._call("pow", self.write(base), self.write(exponent))

    def _jump(self, x: Any, below: Any, at: Any) -> Any:
        """1 above zero, `below` under it and `at` on it. NaN stays NaN."""
        result = x
        for relation, value in (("==", at), ("<", below), (">", DOUBLE(1))):
            chosen = self.builder.fcmp_ordered(relation, x, DOUBLE(0))
            result = self.builder.select(chosen, value, result)
        return result

    def _write_new(self, node: Any) -> Any:
        builder, name = self.builder, type(node).__name__
        if node in (sympy.true, sympy.false):
            return ir.IntType(1)(bool(node))
        if node.is_number and node.is_extended_real:
            return DOUBLE(float(node))
        if node.is_Pow:
            return self._power(*node.args)
        if name == "Piecewise":
            result = DOUBLE(float("nan"))
            for value, condition in reversed(node.args):
                result = builder.select(self.write(condition), self.write(value), result)
            return result
        args = [self.write(argument) for argument in node.args]
        folds = {"Add": builder.fadd, "Mul": builder.fmul, "And": builder.and_, "Or": builder.or_}
        if name in folds:
            return reduce(folds[name], args)
        if node.is_Relational:
            return builder.fcmp_ordered(node.rel_op, *args)
        if name in ("Not", "ITE"):
            return builder.not_(*args) if name == "Not" else builder.select(*args)
        if name == "sign":
            return self._jump(args[0], DOUBLE(-1), DOUBLE(0))
        if name == "Heaviside":
            return self._jump(args[0], DOUBLE(0), args[1])
        if name in ("Max", "Min"):
            return reduce(lambda a, b: self._call(LIBRARY[name], a, b), args)
        if name in LIBRARY and not isinstance(node, sympy.core.function.AppliedUndef):
            return self._call(LIBRARY[name], *args)
        raise ValueError(f"cannot compile {node}; write this part of the model as a callable")


@lru_cache(maxsize=256)
def compile_formulas(expressions: tuple[Any, ...], names: Names, slope: bool) -> native.Code:
    """Code for a `Formula` whose (x, u, params) have these names: "evaluate", and "expand"."""
    module = ir.Module()
    exports = {"evaluate", "expand"} if slope else {"evaluate"}
    for export in exports:
        writer = _Writer(module, export)
        writer.read_symbols(names)
        writer.store("value", expressions)
        if export == "expand":
            writer.store("slope", [derivative(e, name) for e in expressions for name in names[0]])
        writer.builder.ret(WORD(0))
    return native.Code(native.assemble([str(module)], exports))
