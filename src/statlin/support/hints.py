"""Names for the kinds of argument that many public functions take.

They are for annotations only. A type from pandas or SymPy is written as a string, so that naming it
imports nothing.
"""

import datetime
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd
    import sympy

# One instant: a number in the model's own unit, or a date. A pandas Timestamp is a datetime.
TimeLike: TypeAlias = float | datetime.date | np.datetime64 | datetime.timedelta | np.timedelta64
# A length of time. A pandas Timedelta is a timedelta.
Duration: TypeAlias = float | datetime.timedelta | np.timedelta64
# One instant for each row.
Times: TypeAlias = Union[ArrayLike, Sequence[TimeLike], "pd.Index", "pd.Series"]

# A state, input, output or parameter.
Name: TypeAlias = Union[str, "sympy.Symbol"]
Names: TypeAlias = Name | Sequence[Name]
NamesOrIndices: TypeAlias = Name | int | Sequence[Name | int]

# SymPy: one formula, or a vector or matrix of them.
Expression: TypeAlias = Union["sympy.Expr", "sympy.MatrixBase", Sequence["sympy.Expr"]]

# One row: numbers in order, or by name.
RowLike: TypeAlias = Union[ArrayLike, Mapping[str, float | None], "pd.Series"]
# Rows in time order. Tables of polars, pyarrow and xarray count as array-like.
TableLike: TypeAlias = Union[
    ArrayLike, Mapping[str, ArrayLike], Sequence[RowLike | None], "pd.DataFrame", "pd.Series"
]

# A number, variances or a matrix, whose axes may have names.
CovarianceLike: TypeAlias = Union[RowLike, "pd.DataFrame"]
# A model's Q, Qc or R, which may also be a formula or a function.
NoiseLike: TypeAlias = CovarianceLike | Expression | Callable[..., ArrayLike]

# As strings, since NumPy loads its random module only when that is first used.
Seed: TypeAlias = Union[int, Sequence[int], "np.random.SeedSequence", "np.random.Generator", None]

# Called now and then with the share of the work that is done.
Progress: TypeAlias = Callable[[float], None]

# How a filter holds its covariance, and how a network's learner does.
FormName: TypeAlias = Literal["sqrt", "dense"]
WeightFormName: TypeAlias = Literal["dense", "layer", "neuron", "kronecker", "diagonal"]
