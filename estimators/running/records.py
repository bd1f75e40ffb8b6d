"""Tells several records from one, and gives each its own time and inputs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from statlin import gaussian
from statlin.estimators.running import priors
from statlin.estimators.running.data import Data, are_names
from statlin.estimators.running.filter_model import FilterModel
from statlin.gaussian import Gaussian
from statlin.support import checks, labels
from statlin.support.facade import inside
from statlin.support.labels import is_pandas

if TYPE_CHECKING:
    from statlin.estimators.running.estimator import Estimator


def are_tables(data: Any) -> bool:
    """Whether the data are surely several records: a 3-D array, or a list of 2-D things."""
    if not _is_list(data):
        return getattr(data, "ndim", 0) == 3
    first = _first(data)
    return labels.as_frame("data", first) is not None or _rank(first) == 2


def as_records(data: Any, names: Sequence[str] | None = None) -> list[Any] | None:
    """The records in a list or a 3-D array, or None if `data` is a single record.

    `names` are those of the columns, if known. If not, a record is taken to be longer than wide.
    """
    if are_tables(data):
        return _alike([labels.as_pandas("data", item) for item in labels.unstacked(data, names)])
    if not _is_list(data) or not _are_columns(data, names):
        return None
    return [labels.as_column(item) for item in data]


def _are_columns(items: Sequence[Any], names: Sequence[str] | None) -> bool:
    """Whether 1-D things are records of one column, rather than the rows of one record."""
    first = labels.as_column(_first(items))
    pairs = labels.as_pairs(first)
    if pairs is not None:
        if not is_pandas(first, "Series"):
            return False
        if names is None:
            return len(pairs) > len(items)
        return len(names) == 1 < len(pairs) and names[0] not in first.index
    if not _rank(first):
        return False
    if is_pandas(first, "Series"):
        return names is None or len(names) == 1
    lengths = {np.size(item) for item in items if item is not None}
    if names is None:
        return len(lengths) > 1 or max(lengths) > len(items)
    return len(names) == 1 and lengths != {1}


def _alike(records: list[Any]) -> list[Any]:
    """Frames with the same columns get the same order, which matters if a model names none."""
    frames = [record for record in records if is_pandas(record, "DataFrame")]
    if not frames or not frames[0].columns.is_unique:
        return records
    order = list(frames[0].columns)

    def is_shuffled(record: Any) -> bool:
        return is_pandas(record, "DataFrame") and set(record.columns) == set(order)

    return [record[order] if is_shuffled(record) else record for record in records]


def each(model: FilterModel, data: Any, time: Any, u: Any) -> list[tuple[Any, Any, Any]] | None:
    """The data, time and u of each record, or None if there is only one."""
    facts = inside(model)
    records = as_records(data, facts.outputs)
    if records is None:
        return None
    times = _for_each("time", time, records, is_column=True)
    inputs = _for_each("u", u, records, is_column=len(facts.inputs) == 1, names=facts.inputs)
    return list(zip(records, times, inputs, strict=True))


def _for_each(
    name: str, value: Any, records: list[Any], is_column: bool, names: Sequence[str] = ()
) -> list[Any]:
    """An argument is one for each record, or else the same for all."""
    count = len(records)
    if value is None or are_names(value):
        return [value] * count
    if are_tables(value):
        entries = as_records(value, names) or []
    elif is_column and _has_columns(value, records):
        entries = list(value)
    else:
        return [labels.as_pandas(name, value)] * count
    if len(entries) != count:
        raise ValueError(
            f"{name} must have an entry for each of the {count} records, got {len(entries)}"
        )
    return entries


def _has_columns(value: Any, records: list[Any]) -> bool:
    """Whether this is a 1-D thing for each record, rather than one column for them all."""
    if labels.as_frame("u", value) is not None or _rank(value) != 2:
        return False
    is_shared = len(value) == len(records[0]) and all(np.size(row) == 1 for row in value)
    return not is_shared


def _is_list(value: Any) -> bool:
    return isinstance(value, checks.LISTS) and not hasattr(value, "_fields")


def _first(items: Sequence[Any]) -> Any:
    return next((item for item in items if item is not None), None)


def _rank(value: Any) -> int:
    """As `np.ndim`, but lists may be ragged, or have None for a row."""
    return 1 + _rank(_first(value)) if _is_list(value) else int(np.ndim(value))


def read_each(estimator: "Estimator[Any]", data: Any, time: Any, u: Any) -> list[Data]:
    """One record or several, as this filter reads them."""
    arguments = each(estimator.model, data, time, u)
    if arguments is None:
        return [estimator.read(data, time, u)]
    reads = []
    for k, record in enumerate(arguments):
        try:
            reads.append(estimator.read(*record))
        except (TypeError, ValueError) as error:
            raise type(error)(f"in record {k}, {error}") from None
    return reads


def priors_for(model: FilterModel, prior: priors.Priors, count: int) -> list[Gaussian]:
    """A belief about the plain states for each record: the model's own where none is given."""
    facts = inside(model)
    size = len(facts.names.states)
    if prior is None:
        return [gaussian.marginal(facts.prior, slice(size))] * count

    def as_plain(name: str, value: object) -> Gaussian:
        belief = priors.as_start(model, name, value)
        if len(belief.mean) > size:
            raise ValueError(
                f"{name} must cover only the states {checks.listed(facts.names.states)}, since all "
                "records share the unknowns; their prior is the model's"
            )
        return belief

    if priors.is_shared(prior):
        return [as_plain("prior", prior)] * count
    return [as_plain(name, value) for name, value in priors.one_each(prior, count)]
