"""The ways to write a function of the state: a matrix, SymPy expressions or a Python callable."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from statlin.callables import map_functions
from statlin.engine.system import Scope
from statlin.kernels import maps
from statlin.support import checks
from statlin.support.checks import Array

CONTEXT = ("u", "t", "dt", "p")
RESERVED = ("t", "dt")


class Names(NamedTuple):
    """What a function's symbols mean. Its variables are the states and then `extras`.

    An extra is a parameter or an input that is to be differentiated, and so arrives with x.
    """

    states: tuple[str, ...]
    extras: tuple[str, ...]
    inputs: tuple[str, ...]
    params: Mapping[str, Any]
    outputs: tuple[str, ...] = ()  # what it returns, where that has names

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.extras


class ByName(dict[Any, Any]):
    """A dict by name that also answers to SymPy symbols."""

    def __contains__(self, key: object) -> bool:
        return super().__contains__(getattr(key, "name", key))

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __missing__(self, key: Any) -> Any:
        if getattr(key, "is_Symbol", False):
            return self[key.name]
        raise KeyError(f"{key!r} is not among {checks.listed(self)}")


class Writing:
    """A function of (x, u, t, dt, p)."""

    size: int | None = None  # of its output, where that shows
    symbols: frozenset[str] = frozenset()  # the names that it mentions
    takes: frozenset[str] = frozenset()  # which of u, t, dt and p it takes whole
    varies_by_row = False
    may_be_random = False  # true for the step of samples, which can carry its noise
    has_slope = True  # false for samples, which need none
    holds_weights = False  # whether the state is a network's weights

    def check(self, name: str, names: Names) -> None:
        """Refuse a function that does not fit the model."""

    def needs(self, inputs: tuple[str, ...]) -> set[int]:
        return {k for k, name in enumerate(inputs) if name in self.symbols}

    def uses(self, name: str) -> bool:
        """Whether it depends on t, dt or a parameter."""
        return name in self.symbols or (name if name in RESERVED else "p") in self.takes

    def is_affine(self, variables: tuple[str, ...]) -> bool:
        return False

    def build(self, name: str, names: Names, size: int, scope: Scope) -> maps.Map:
        raise NotImplementedError


class Matrices(Writing):
    """A x + B u. Each of A and B has one leading entry, or one for each row of data."""

    def __init__(self, A: Array, B: Array | None) -> None:
        self.A, self.B, self.size = A, B, A.shape[-2]
        self.varies_by_row = A.ndim == 3 or (B is not None and B.ndim == 3)

    def check(self, name: str, names: Names) -> None:
        if self.A.shape[-1] != len(names.states):
            raise ValueError(
                f"{name} must have a column for each of the {len(names.states)} states in the "
                f"prior, got shape {self.A.shape}"
            )
        if self.B is not None and self.B.shape[-2:] != (self.size, len(names.inputs)):
            expected = (self.size, len(names.inputs))
            raise ValueError(f"B must have shape {expected}, got shape {self.B.shape}")

    def needs(self, inputs: tuple[str, ...]) -> set[int]:
        return set() if self.B is None else set(np.nonzero(self.B)[-1].tolist())

    def is_affine(self, variables: tuple[str, ...]) -> bool:
        return True

    def build(self, name: str, names: Names, size: int, scope: Scope) -> maps.Map:
        A, B = self.A, np.zeros((size, 0)) if self.B is None else self.B
        slope = np.zeros((*A.shape[:-1], len(names.variables)))
        slope[..., : A.shape[-1]] = A
        if self.B is not None and set(names.inputs) <= set(names.extras):
            slope[:, [names.variables.index(name) for name in names.inputs]], B = B, B[:, :0]
        f = maps.Affine(given=scope.given, **maps.buffers(slope.shape[-1], size))
        f.evaluate = f.expand = maps.affine.address
        f.B = np.zeros(B.shape[-2:])
        for matrix, target, table in ((slope, f.slope, "slopes"), (B, f.B, "Bs")):
            if matrix.ndim == 3:
                setattr(f, table, matrix.reshape(len(matrix) * size, -1))
            else:
                target[:] = matrix
        return f


class Formulas(Writing):
    """SymPy expressions."""

    def __init__(self, name: str, expressions: list[Any], has_slope: bool = True) -> None:
        import sympy

        from statlin.kernels.maps import formulas

        for item in expressions:
            if not isinstance(item, (sympy.Expr, int, float, np.number)) or item in (
                sympy.nan,
                sympy.zoo,
            ):
                raise TypeError(
                    f"{name} takes SymPy expressions and numbers, got {checks.brief(item)}"
                )
        self.expressions = tuple(formulas.normalise(item) for item in expressions)
        self.symbols = frozenset(s.name for item in self.expressions for s in item.free_symbols)
        self.size, self.has_slope = len(expressions), has_slope

    def check(self, name: str, names: Names) -> None:
        if unknown := sorted(
            self.symbols - {*names.states, *names.inputs, *names.params, *RESERVED}
        ):
            raise ValueError(
                f"{name} mentions {checks.listed(unknown)}, which is not among the states "
                f"{checks.listed(names.states)}, inputs or params"
            )
        for symbol in self.symbols & names.params.keys():
            checks.as_number(f"the parameter {symbol!r}", names.params[symbol])

    def is_affine(self, variables: tuple[str, ...]) -> bool:
        from statlin.kernels.maps import formulas

        return all(formulas.is_affine(item, variables) for item in self.expressions)

    def build(self, name: str, names: Names, size: int, scope: Scope) -> maps.Map:
        from statlin.kernels.maps import formulas, precise

        params = tuple(sorted(self.symbols & names.params.keys()))
        symbols = names.variables, names.inputs, params
        code = formulas.compile_formulas(self.expressions, symbols, self.has_slope)
        arrays = maps.buffers(len(names.variables), size, has_slope=self.has_slope)
        f = formulas.Rescued(given=scope.given, **arrays)
        f.params = np.array([names.params[param] for param in params], dtype=np.float64)
        f.evaluate, f.expand = (
            code.address("evaluate"),
            code.address("expand") if self.has_slope else 0,
        )
        rescue = precise.Rescue(f, self.expressions, symbols)
        f.rescue_evaluate = scope.callbacks.rare_stage(rescue.values)
        f.rescue_expand = scope.callbacks.rare_stage(rescue.slopes)
        read = [k for k, name in enumerate(names.variables, 1) if name in self.symbols]
        f.unread = len(names.variables) - max(read, default=0)
        f.keep(code, scope.callbacks)
        return f


class Python(Writing):
    """A callable that takes x first, and any of u, t, dt and p by name."""

    def __init__(self, name: str, function: Any, jacobian: Any = None) -> None:
        self.function, self.jacobian = function, jacobian
        self.asks = _asked_for(name, function)
        self.jacobian_asks = () if jacobian is None else _asked_for("jacobian", jacobian)
        self.takes = frozenset(self.asks + self.jacobian_asks)

    def check(self, name: str, names: Names) -> None:
        if "u" in self.takes and not names.inputs:
            raise ValueError(f"{name} takes u, but the model names no inputs; pass inputs=[...]")

    def bind(
        self, names: Names, given: maps.Given, of_jacobian: bool = False
    ) -> Callable[[Array], Any]:
        """A function of the variables. Every call gets arrays of its own."""
        function = self.jacobian if of_jacobian else self.function
        asks, n, held = self.jacobian_asks if of_jacobian else self.asks, len(names.states), given.u
        if not asks:
            return lambda x: function(x[:n].copy())
        moved = [(name, names.variables.index(name)) for name in names.extras]
        params = [(name, k) for name, k in moved if name in names.params]
        inputs = [k for name, k in moved if name in names.inputs]
        readers: dict[str, Callable[[Array], Any]] = {
            "u": (lambda x: x[inputs]) if inputs else lambda x: held.copy(),
            "t": lambda x: given.t,
            "dt": lambda x: given.dt,
            "p": lambda x: ByName(names.params, **{name: float(x[k]) for name, k in params}),
        }
        chosen = [(name, readers[name]) for name in asks]
        return lambda x: function(x[:n].copy(), **{name: read(x) for name, read in chosen})

    def build(self, name: str, names: Names, size: int, scope: Scope) -> maps.Map:
        scope.wants_std = True
        function = self.bind(names, scope.given)
        jacobian = (
            None if self.jacobian is None else self.bind(names, scope.given, of_jacobian=True)
        )
        sizes = len(names.variables), len(names.states), size
        return map_functions.callable_map(
            name,
            function,
            jacobian,
            sizes,
            scope.given,
            scope.callbacks,
            self.has_slope,
            labels=(names.outputs, names.states),
            may_be_random=self.may_be_random or scope.draws,
        )


def _asked_for(name: str, function: Any) -> tuple[str, ...]:
    if not callable(function):
        raise TypeError(f"{name} must be callable, got {checks.brief(function)}")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in with no signature, such as a NumPy ufunc
        return ()
    if not parameters or parameters[0].kind is inspect.Parameter.KEYWORD_ONLY:
        raise TypeError(f"{name} must take the state x as its first argument")
    for extra in parameters[1:]:
        is_optional = extra.default is not extra.empty or extra.kind.name.startswith("VAR")
        if extra.name not in CONTEXT and not is_optional:
            raise TypeError(
                f"{name} asks for {extra.name!r}; after x it may ask for u, t, dt and p"
            )
    bound = getattr(function, "keywords", ())  # by functools.partial
    return tuple(p.name for p in parameters[1:] if p.name in CONTEXT and p.name not in bound)


def symbolic_array(value: Any) -> Any:
    """`value` as an array of objects if it holds any SymPy symbol, else None."""
    if "sympy" not in sys.modules or (isinstance(value, np.ndarray) and value.dtype != object):
        return None
    array = np.array(value, dtype=object)
    return array if any(getattr(item, "free_symbols", None) for item in array.flat) else None


def is_callable(value: Any) -> bool:
    """SymPy symbols can be called too, but are not meant to be."""
    return callable(value) and not hasattr(value, "free_symbols")


FunctionSpec = Writing
ModelNames = Names
