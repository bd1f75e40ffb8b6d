"""The public docstrings and signatures tell `help()` all that a user needs."""

import inspect
import re
import typing

import statlin as sl
from statlin import calibration, filterpy, sklearn
from statlin.models.augment import JointModel
from statlin.models.unknown_function import FunctionBelief

ARGUMENT = re.compile(r"^(\**\w+(?:, \**\w+)*): ", re.MULTILINE)
# Users get these from a function or a method, so their constructors are not public.
NEVER_MADE = (sl.Innovation, sl.Plant, sl.Result, JointModel, FunctionBelief)


def public_things():
    for module in (sl, calibration, filterpy, sklearn):
        for name in module.__all__:
            yield getattr(module, name)
    yield from (JointModel, FunctionBelief)


def public_callables():
    """Each by its name, with the docstring that explains its arguments."""
    found = {}
    for thing in public_things():
        if thing not in NEVER_MADE:
            found[thing.__name__] = thing
        for owner in getattr(thing, "__mro__", ()):
            if not owner.__module__.startswith("statlin"):
                continue
            for name, member in vars(owner).items():
                is_method = inspect.isfunction(member) or isinstance(member, classmethod)
                is_scikit_learns = name.endswith("_request")
                if is_method and not name.startswith("_") and not is_scikit_learns:
                    found[f"{owner.__name__}.{name}"] = getattr(owner, name)
    return found


def parameters(function):
    return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]


def test_every_public_class_and_function_has_an_example():
    without = [thing.__name__ for thing in public_things() if ">>> " not in (thing.__doc__ or "")]
    assert without == []


def test_every_public_argument_is_explained():
    unexplained = {}
    for name, function in public_callables().items():
        lines = ARGUMENT.findall(inspect.getdoc(function) or "")
        explained = {word.lstrip("*") for line in lines for word in line.split(", ")}
        # `**options` is explained by listing the options themselves.
        named = [p.name for p in parameters(function) if p.kind is not p.VAR_KEYWORD]
        if left_out := [argument for argument in named if argument not in explained]:
            unexplained[name] = left_out
    assert unexplained == {}


def test_every_public_parameter_has_a_type_that_says_something():
    vague = (typing.Any, "Any", inspect.Parameter.empty)
    untyped = [
        f"{name}({p.name})"
        for name, function in public_callables().items()
        for p in parameters(function)
        if p.annotation in vague
    ]
    assert untyped == []
