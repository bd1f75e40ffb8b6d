"""How the library reaches behind a public class, without widening what users may rely on.

Every attribute of a public object that has no underscore is a promise. So such an object keeps
what other modules need in one typed internal object, with plain names, which `inside` hands over.
"""

from typing import Any, Generic, TypeVar

Inner = TypeVar("Inner", covariant=True)
Outer = TypeVar("Outer", bound="Facade[Any]")


class Facade(Generic[Inner]):
    """A public class in front of an internal one."""

    __slots__ = ()
    _inner: Inner


def inside(thing: Facade[Inner]) -> Inner:
    return thing._inner  # noqa: SLF001


def around(kind: type[Outer], inner: object) -> Outer:
    """A public object for an internal one that is already made and checked."""
    thing = object.__new__(kind)
    object.__setattr__(thing, "_inner", inner)
    return thing
