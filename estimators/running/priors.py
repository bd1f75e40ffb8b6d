"""Reads the argument `prior`: one belief for all records, or one for each."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from statlin import gaussian
from statlin.estimators.running.filter_model import FilterModel
from statlin.gaussian import Gaussian
from statlin.models.model_spec import ModelSpec
from statlin.support import checks
from statlin.support.facade import inside

Priors: TypeAlias = Gaussian | Sequence[Gaussian] | None
PriorsById: TypeAlias = Priors | Mapping[Any, Gaussian]
Entry: TypeAlias = tuple[str, object]  # what messages call a belief, and the belief, unchecked


def is_shared(prior: object) -> bool:
    """Whether this is one belief, which serves every record."""
    return isinstance(prior, Gaussian) and prior.mean.ndim == 1


def one_each(prior: object, count: int, what: str = "records") -> list[Entry]:
    """An entry for each record, in turn."""
    if isinstance(prior, Gaussian):
        entries: Sequence[object] = _unstacked(prior)
    elif isinstance(prior, (list, tuple)):
        entries = prior
    elif isinstance(prior, Mapping):
        raise TypeError("prior may be a mapping only with by=, which gives ids; use a list")
    else:
        raise TypeError(f"prior must be a Gaussian or a list of them, got {checks.brief(prior)}")
    if len(entries) != count:
        whole = "the data are one record" if count == 1 else f"there are {count} {what}"
        raise ValueError(f"prior holds {len(entries)} beliefs, but {whole}")
    return [(f"prior[{k}]", entry) for k, entry in enumerate(entries)]


def by_id(prior: Mapping[Any, Gaussian], ids: Collection[Hashable]) -> list[Entry]:
    """As `one_each`, for series that have ids. Beliefs about other series are left out."""
    if missing := [name for name in ids if name not in prior]:
        raise ValueError(
            f"prior has no belief for the series {checks.listed(missing)}; "
            f"its keys are {checks.listed(prior)}"
        )
    return [(f"prior[{name!r}]", prior[name]) for name in ids]


def _unstacked(beliefs: Gaussian) -> list[Gaussian]:
    """N beliefs, one by one. Those of a result may be diffuse, or NaN for a skipped series."""
    names = gaussian.names_of(beliefs)
    each = []
    for k, (mean, cov) in enumerate(zip(beliefs.mean, beliefs.cov, strict=True)):
        try:
            held = inside(Gaussian(mean, cov))
        except ValueError as error:
            raise ValueError(f"in prior[{k}], {error}") from None
        each.append(gaussian.assemble(held._replace(names=names)))
    return each


def as_start(model: FilterModel, name: str, value: object) -> Gaussian:
    """A checked belief about the whole state, or else the plain states, in the model's order."""
    facts = inside(model)
    belief = gaussian.as_belief(name, value)
    size = len(belief.mean)
    whole = len(facts.prior.mean)
    plain = facts.names.states
    if size == whole:
        return facts.as_belief(name, belief)
    if size != len(plain):
        joint = f", or {whole} with the unknowns" if whole > len(plain) else ""
        raise ValueError(
            f"{name} must have an entry for each of the states {checks.listed(plain)}{joint}, "
            f"got {size}"
        )
    if facts.labels:
        belief = gaussian.with_names(name, belief, facts.labels, is_unnamed=True)
    else:
        belief = gaussian.in_order(name, belief, plain)
    if isinstance(facts, ModelSpec):  # a bank's modes check their own
        facts.check_within(name, belief)
    return belief
