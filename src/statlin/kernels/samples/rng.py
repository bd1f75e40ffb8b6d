"""Random numbers whose whole state is two integers, so that it rides in a filter's buffer.

Number k is SplitMix64's hash of key + k·γ. Normal numbers come from a ziggurat of 256 layers.
NumPy's generators cannot serve: their state is an object, and a snapshot would have to copy it.
"""

import math
from functools import cache

import numpy as np

from statlin.backend import Struct, Vector, kernel

GAMMA = np.uint64(0x9E3779B97F4A7C15)
FIRST, SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
LAYERS = 256
TAIL = 3.6541528853610088  # where the tail starts, if the layers' areas are to be equal


class Counter(Struct):
    key: int
    count: int


class Dice(Struct):
    counter: Counter
    edges: Vector  # the layers' half widths, from the bottom up


@cache
def edges() -> Vector:
    height = math.exp(-0.5 * TAIL**2)
    area = TAIL * height + math.sqrt(math.pi / 2) * math.erfc(TAIL / math.sqrt(2))
    widths = [area / height, TAIL]
    while len(widths) < LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0.0])


@kernel
def _bits(dice: Dice) -> int:
    """63 random bits."""
    counter = dice.counter
    counter.count += 1
    z = np.uint64(counter.key) + np.uint64(counter.count) * GAMMA
    z = (z ^ (z >> np.uint64(30))) * FIRST
    z = (z ^ (z >> np.uint64(27))) * SECOND
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@kernel
def _fraction(bits: int) -> float:
    return ((bits >> 11) + 0.5) * 2.0**-52


@kernel
def uniform(dice: Dice) -> float:
    """Strictly between 0 and 1."""
    return _fraction(_bits(dice))


@kernel
def normal(dice: Dice) -> float:
    while True:
        bits = _bits(dice)
        wide, narrow = dice.edges[bits & (LAYERS - 1)], dice.edges[(bits & (LAYERS - 1)) + 1]
        x = (2.0 * _fraction(bits) - 1.0) * wide
        if abs(x) < narrow:
            return float(x)
        while wide > TAIL:
            beyond = -math.log(uniform(dice)) / TAIL
            if beyond * beyond < -2.0 * math.log(uniform(dice)):
                return math.copysign(TAIL + beyond, x)
        low, high = math.exp(-0.5 * wide * wide), math.exp(-0.5 * narrow * narrow)
        if low + uniform(dice) * (high - low) < math.exp(-0.5 * x * x):
            return float(x)
