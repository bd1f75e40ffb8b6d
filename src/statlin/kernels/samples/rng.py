"""Random numbers whose whole state is two integers, so that it rides in a filter's buffer.

Number k is SplitMix64's hash of key + k·γ. Normal numbers come from a ziggurat of 256 layers.
NumPy's generators cannot serve: their state is an object, and a snapshot would have to copy it.
"""

import math
from functools import cache

import numpy as np

from statlin.backend import Struct, Vector, kernel

GAMMA = np.uint64(0x9E3779B97F4A7C15)
FIRST_MIXER = np.uint64(0xBF58476D1CE4E5B9)
SECOND_MIXER = np.uint64(0x94D049BB133111EB)
LAYERS = 256
TAIL = 3.6541528853610088  # where the tail starts, if the layers' areas are to be equal


class Counter(Struct):
    """The generator's state: its seed, and how many numbers it has made."""

    key: int
    count: int


class Rng(Struct):
    """A random number generator."""

    counter: Counter
    edges: Vector  # the layers' half widths, from the bottom up


@cache
def edges() -> Vector:
    """The half widths at which layers of equal area cover the normal density."""
    height = math.exp(-0.5 * TAIL**2)
    area = TAIL * height + math.sqrt(math.pi / 2) * math.erfc(TAIL / math.sqrt(2))
    widths = [area / height, TAIL]
    while len(widths) < LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0.0])


@kernel
def _bits(rng: Rng) -> int:
    """63 random bits."""
    counter = rng.counter
    counter.count += 1
    z = np.uint64(counter.key) + np.uint64(counter.count) * GAMMA
    z = (z ^ (z >> np.uint64(30))) * FIRST_MIXER
    z = (z ^ (z >> np.uint64(27))) * SECOND_MIXER
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@kernel
def _fraction(bits: int) -> float:
    return ((bits >> 11) + 0.5) * 2.0**-52


@kernel
def uniform(rng: Rng) -> float:
    """Strictly between 0 and 1."""
    return _fraction(_bits(rng))


@kernel
def _tail(rng: Rng) -> float:
    """A normal number, given that it is beyond TAIL."""
    while True:
        beyond = -math.log(uniform(rng)) / TAIL
        if beyond * beyond < -2.0 * math.log(uniform(rng)):
            return TAIL + beyond


@kernel
def normal(rng: Rng) -> float:
    while True:
        bits = _bits(rng)
        layer = bits & (LAYERS - 1)
        wide = rng.edges[layer]
        narrow = rng.edges[layer + 1]
        x = (2.0 * _fraction(bits) - 1.0) * wide
        if abs(x) < narrow:
            return float(x)
        if wide > TAIL:  # the bottom layer, whose overhang stands for the tail
            return math.copysign(_tail(rng), x)
        low = math.exp(-0.5 * wide * wide)
        high = math.exp(-0.5 * narrow * narrow)
        if low + uniform(rng) * (high - low) < math.exp(-0.5 * x * x):
            return float(x)
