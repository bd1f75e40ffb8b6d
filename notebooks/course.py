"""What the notebooks share: data, drawing, and the checks of the exercises."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DATA = Path(__file__).resolve().parents[1] / "examples" / "data"
STRICT = False  # whether an exercise that has not been attempted is an error


def panels(columns=1, rows=1, height=3.2, **options):
    """The axes of a new figure."""
    size = (min(6.0 + 2.2 * (columns - 1), 11), height * rows)
    return plt.subplots(rows, columns, figsize=size, dpi=90, layout="constrained", **options)[1]


def band(axes, t, mean, std, label, color=None):
    """A line in its 95% band."""
    mean, reach = np.ravel(mean), 1.96 * np.ravel(std)
    (line,) = axes.plot(t, mean, label=label, color=color)
    axes.fill_between(t, mean - reach, mean + reach, color=line.get_color(), alpha=0.2, lw=0)


def ellipse(axes, mean, cov, **style):
    """The contour that holds 95% of a Gaussian in two dimensions."""
    turn, (values, vectors) = np.linspace(0, 2 * np.pi, 200), np.linalg.eigh(cov)
    circle = np.sqrt(-2 * np.log(0.05)) * np.array([np.cos(turn), np.sin(turn)])
    axes.plot(*(np.reshape(mean, (2, 1)) + vectors * np.sqrt(values.clip(0)) @ circle), **style)


def rmse(estimate, truth):
    return float(np.sqrt(np.mean((np.ravel(estimate) - np.ravel(truth)) ** 2)))


def _flat(value):
    parts = value if isinstance(value, (tuple, list)) else [value]
    return np.concatenate([np.asarray(part, dtype=float).ravel() for part in parts])


def same(found, expected, tolerance=1e-8):
    """Raise unless the numbers agree, to this share of the largest expected one."""
    found, expected = _flat(found), _flat(expected)
    if found.shape != expected.shape:
        raise AssertionError(f"expected {expected.size} numbers, but got {found.size}")
    miss = np.max(np.abs(found - expected)) / (np.max(np.abs(expected)) or 1.0)
    if not miss <= tolerance:
        raise AssertionError(f"the answer is off by {miss:.2g} of its size")


def check(answer, expected, tolerance=1e-8):
    """Check an exercise. `expected` is the numbers, or a test that the answer must pass."""
    if answer is None:
        if STRICT:
            raise AssertionError("an exercise has no answer")
        print("Not attempted yet.")
        return
    if not callable(expected):
        same(answer, expected, tolerance)
    elif not expected(answer):
        raise AssertionError("the answer does not meet the exercise's goal yet")
    print("Correct.")
