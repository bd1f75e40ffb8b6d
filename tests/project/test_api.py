"""The public names and signatures. Released programs rely on every line of api.txt.

A line may be added, or may gain an argument with a default: to rewrite api.txt, run this file with
tests/ on PYTHONPATH.
"""

import inspect

from support import ROOT

import statlin
from statlin import calibration, filterpy, sklearn
from statlin.models.augment import JointModel
from statlin.models.unknown_function import FunctionBelief

RETURNED = (
    statlin.Innovation,
    statlin.Learned,
    statlin.Plant,
    statlin.Result,
    JointModel,
    FunctionBelief,
)  # never made
PINNED = ROOT / "tests" / "api.txt"


def signature(thing):
    found = inspect.signature(thing)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def describe(name, thing):
    yield name + ("" if thing in RETURNED else signature(thing))
    members = {}
    for owner in reversed(getattr(thing, "__mro__", ())):
        if owner.__module__.startswith("statlin"):
            members |= dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
    for member, value in sorted(members.items()):
        is_method = inspect.isfunction(value) or isinstance(value, classmethod)
        if not member.startswith("_") and not member.endswith("_request"):
            yield f"{name}.{member}{signature(getattr(thing, member)) if is_method else ''}"


def public():
    for module in (statlin, calibration, filterpy, sklearn):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for returned in (JointModel, FunctionBelief):
        yield from describe(returned.__name__, returned)


def test_the_public_names_and_signatures_are_as_pinned():
    assert list(public()) == PINNED.read_text("utf-8").splitlines()


def test_the_filters_take_their_data_alike():
    for method in ("predict", "update", "innovation", "filter", "smooth", "advance"):
        kinds = statlin.KF, statlin.DualFilter, statlin.ParticleFilter, statlin.EnKF, statlin.IMM
        assert len({signature(getattr(kind, method)) for kind in kinds}) == 1


def test_the_reference_lists_every_name():
    page = (PINNED.parents[1] / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in statlin.__all__ if f"::: statlin.{name}\n" not in page] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(public()) + "\n", "utf-8")
