"""Running medians at chosen rows."""

import numpy as np
import pytest
from scipy.ndimage import median_filter

from statlin.cli.smooth.trend import medians


@pytest.mark.parametrize(("window", "origin"), [(9, 4), (41, 0), (12, 0)])
@pytest.mark.parametrize("rows", [[], [0, 1, 7, 250, 495, 499], range(500)])
def test_they_are_scipys(window, origin, rows):
    values = np.random.default_rng(0).normal(size=500)
    rows = np.array(rows, dtype=np.intp)
    expected = median_filter(values, window, origin=origin, mode="mirror")[rows]
    assert np.array_equal(medians.at(values, window, rows, origin), expected)
