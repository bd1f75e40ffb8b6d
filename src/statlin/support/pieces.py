"""Cuts long work into pieces, since Ctrl-C is only heard between calls to compiled code."""

import time
from collections.abc import Iterator

BRIEF = 0.05  # seconds


def pieces(count: int, first: int = 1) -> Iterator[slice]:
    """Slices that cover range(count). They double in length while the work on each is brief."""
    start = 0
    length = first
    while start < count:
        began = time.perf_counter()
        yield slice(start, min(start + length, count))
        start += length
        if time.perf_counter() - began < BRIEF:
            length *= 2
