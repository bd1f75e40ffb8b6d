"""What the readers say when they cannot go on."""

from collections.abc import Iterator
from contextlib import contextmanager

ADVICE = "pass the network as a callable instead, which takes and returns NumPy arrays"


class Unsupported(Exception):
    """A step that a BNN cannot hold. The reader knows which layer it belongs to."""


def refusal(layer: str, reason: object) -> ValueError:
    return ValueError(f"cannot import {layer}: {reason}; {ADVICE}")


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of a reader, whose library may be absent."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"from_{extra} needs the extra statlin[{extra}]: {error}") from error
