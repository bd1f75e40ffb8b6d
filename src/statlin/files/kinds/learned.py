"""What `learn` returns."""

from typing import get_origin, get_type_hints

from statlin.estimators.learning.findings import Findings
from statlin.estimators.learning.learned import Learned, LearnedData
from statlin.estimators.results.result import Result
from statlin.files.objects import Fields, Loaded, refuse_unknown, register
from statlin.models.augment import JointModel
from statlin.models.state_space import StateSpace
from statlin.support import checks
from statlin.support.facade import around, inside


def _write_finding(value: object) -> object:
    """A table's keys are the user's names, so it goes as rows of two keys and a number."""
    if not isinstance(value, dict):
        return value
    return [[name, key, entry] for name, row in value.items() for key, entry in row.items()]


def _read_finding(name: str, value: Loaded, kind: object) -> object:
    if kind is bool:
        checks.check_type(name, value, bool)
        return value
    if kind is int:
        return checks.as_count(name, value, least=0)
    if kind is float:
        return _as_size(name, value)
    if get_origin(kind) is tuple:
        fewest, most = (checks.as_count(name, item, least=0) for item in value)
        return fewest, most
    table: dict[str, dict[str, float]] = {}
    for first, second, entry in value:
        for key in (first, second):
            checks.check_type(f"each name in {name}", key, str)
        table.setdefault(first, {})[second] = _as_size(name, entry)
    return table


def _as_size(name: str, value: Loaded) -> float:
    """A gain is infinite where a model predicts without error."""
    checks.check_type(name, value, float, int)
    if not value >= 0:
        raise ValueError(f"{name} must be at least 0, got {value}")
    return float(value)


def read_findings(fields: Fields) -> Findings:
    refuse_unknown("findings", fields, Findings._fields)
    kinds = get_type_hints(Findings)
    checked: Fields = {name: _read_finding(name, fields[name], kinds[name]) for name in fields}
    return Findings(**checked)


def write_findings(findings: Findings) -> Fields:
    return {name: _write_finding(value) for name, value in findings._asdict().items()}


def _write(fit: Learned) -> Fields:
    inner = inside(fit)
    return inner.saved_fields() | {"findings": write_findings(inner.findings)}


def _read(model: Loaded, joint: Loaded, findings: Fields, result: Loaded) -> Learned:
    checks.check_type("model", model, StateSpace)
    checks.check_type("joint", joint, JointModel)
    checks.check_type("result", result, Result)
    if inside(model).names.states != inside(joint).names.states:
        raise ValueError("model and joint must have the same states")
    return around(Learned, LearnedData.from_saved(model, joint, read_findings(findings), result))


register("Learned", Learned, _write, _read, has_own_models=True)
