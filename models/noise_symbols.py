"""The symbols that stand for white noise inside an f or an h, and their variances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, Union

import numpy as np

from statlin.engine.system import Scope
from statlin.kernels import maps
from statlin.models.functions import Formulas, FunctionSpec, symbolic_array
from statlin.models.names import RESERVED, ModelNames
from statlin.support import checks

if TYPE_CHECKING:
    import sympy

Variance = Union[float, "sympy.Expr"]


class Variances(Formulas):
    """Their coefficients are compiled as parameters, so that `tune` need not compile each trial."""

    def build(self, name: str, names: ModelNames, size: int, scope: Scope) -> maps.Map:
        import sympy

        params = dict(names.params)
        shapes = []
        for expression in self.expressions:
            terms = []
            for rest, coefficient in expression.as_coefficients_dict().items():
                symbol = f"coefficient {len(params)} of the noise"
                params[symbol] = float(coefficient)
                terms.append(sympy.Symbol(symbol) * rest)
            shapes.append(sympy.Add(*terms))
        formulas = Formulas(name, shapes, has_slope=False)
        return formulas.build(name, names._replace(params=params), size, scope)


@dataclass(frozen=True, eq=False)
class NoiseSymbols:
    """The argument `noise`, with one name for each entry. The symbols are independent."""

    variances: Mapping[str, Variance] = field(default_factory=dict)
    function: FunctionSpec = field(default_factory=FunctionSpec)  # which computes the variances

    @classmethod
    def read(cls, noise: object) -> Self:
        """A key may be several symbols, with one variance for them all or one for each."""
        if noise is None:
            return cls()
        if not isinstance(noise, Mapping):
            raise TypeError(f"noise must be a dict {{symbol: variance}}, got {checks.brief(noise)}")
        names: list[str] = []
        variances: list[Variance] = []
        for key, value in noise.items():
            own = checks.as_names("the keys of noise", _entries(key))
            names += own
            variances += _read_variances(own, value)
        checks.refuse_repeats("the keys of noise", names)
        if not names:
            return cls()
        function = Variances("noise", variances, has_slope=False)
        return cls(dict(zip(names, variances, strict=True)), function)

    def __bool__(self) -> bool:
        return bool(self.variances)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.variances)

    def saved_fields(self) -> dict[str, object]:
        return {"noise": dict(self.variances)} if self else {}

    def beside(self, names: ModelNames) -> ModelNames:
        """The names that the function may mention, for checking it."""
        return names._replace(params={**names.params, **dict.fromkeys(self.names, 0.0)})

    def check(self, label: str, function: FunctionSpec, names: ModelNames) -> None:
        """Refuse symbols that do not fit the function that messages call `label`."""
        taken = {
            "a state": names.states,
            "an input": names.inputs,
            "a parameter": names.params,
            "reserved for time": RESERVED,
        }
        for name in self.names:
            for kind, others in taken.items():
                if name in others:
                    raise ValueError(f"the noise symbol {name!r} of {label} is also {kind}")
            if name not in function.symbols:
                raise ValueError(
                    f"the noise symbol {name!r} does not appear in {label}, which must be "
                    "SymPy expressions that mention it"
                )
        if inner := sorted(self.function.symbols.intersection(self.names)):
            raise ValueError(
                f"a variance in the noise of {label} mentions the noise symbol {inner[0]!r}; "
                "multiply the symbols in the function itself"
            )
        self.function.check(f"the noise of {label}", names)

    def check_rate(self, function: FunctionSpec) -> None:
        """White noise in continuous time has no values to square: only a slope in it acts."""
        for name in self.names:
            if function.is_flat_in(name, self.names):
                raise ValueError(
                    f"f has no slope in the noise symbol {name!r} where the noise is zero, so in "
                    "continuous time it would add nothing; use Discrete, or make it a state"
                )

    def times(self, factors: Mapping[str, float]) -> Self:
        """With some of the variances multiplied by factors."""
        pairs = self.variances.items()
        return self.read({name: value * float(factors.get(name, 1)) for name, value in pairs})


def _entries(value: Any) -> object:
    """A SymPy vector as a list."""
    return list(value) if getattr(value, "is_Matrix", False) else value


def _read_variances(names: Sequence[str], value: object) -> list[Variance]:
    what = f"the variance of {checks.listed(names)}"
    if callable(value) and not hasattr(value, "free_symbols"):
        raise TypeError(f"{what} must be a number or a SymPy expression, not a callable")
    is_column = 1 in getattr(value, "shape", ()) and getattr(value, "is_Matrix", False)
    value = _entries(value) if is_column else value
    symbolic = symbolic_array(value)
    entries = checks.as_array(what, value) if symbolic is None else symbolic
    if entries.shape not in ((), (len(names),)):
        raise ValueError(
            f"{what} must be one value, or one for each symbol, got shape {entries.shape}; for "
            "correlated noise, write each as a sum of independent symbols"
        )
    return [
        entry if getattr(entry, "free_symbols", None) else checks.as_number(what, entry, least=0)
        for entry in np.broadcast_to(entries, len(names))
    ]


def warn_of_shared(parts: Sequence[tuple[str, NoiseSymbols]]) -> None:
    """One symbol in two parts looks like one noise, which it is not. Each part has its label."""
    first: dict[str, str] = {}
    for label, symbols in parts:
        for name in symbols.names:
            if first.setdefault(name, label) != label:
                checks.warn(
                    f"the noise symbol {name!r} is in both {first[name]} and {label}, where it is "
                    "two independent noises; name them apart, or make a shared noise a state"
                )
