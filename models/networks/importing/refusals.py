"""What the readers say when they cannot go on."""

ADVICE = "pass the network as a callable instead, which takes and returns NumPy arrays"


class Unsupported(Exception):
    """A step that a BNN cannot hold. The reader knows which layer it belongs to."""


def refusal(layer: str, reason: object) -> ValueError:
    return ValueError(f"cannot import {layer}: {reason}; {ADVICE}")
