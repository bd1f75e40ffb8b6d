"""A long log in chunks."""

import gc
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import statlin as sl

MODEL = sl.constant_velocity(["x"], Qc=0.5, R=4.0)


def test_a_file_in_chunks_gives_every_bit_of_the_whole(tmp_path, form):
    rng = np.random.default_rng(0)
    t = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(3, size=200).cumsum(), "s")
    x = np.where(rng.random(200) < 0.2, np.nan, rng.normal(size=200))
    pd.DataFrame({"t": t, "x": x}).to_csv(path := tmp_path / "log.csv", index=False)
    f = sl.KF(MODEL, form=form)
    whole = f.filter(pd.read_csv(path, parse_dates=["t"]), time="t")
    with pd.read_csv(path, parse_dates=["t"], chunksize=7) as chunks:
        pieces = [f.advance(chunk, time="t") for chunk in chunks]
    joined = pd.concat(piece.to_frame() for piece in pieces)
    pd.testing.assert_frame_equal(joined, whole.to_frame(), check_exact=True)
    assert sum(piece.loglik for piece in pieces) == pytest.approx(whole.loglik, rel=1e-13)


@pytest.mark.parametrize("history", [{}, {"lag": 2, "max_delay": 3}])
def test_memory_does_not_grow_with_the_chunks(history):
    f, chunk = (
        sl.KF(sl.random_walk("x", Qc=1, R=2), **history),
        np.random.default_rng(0).normal(size=2000),
    )

    def held_after(count):
        for _ in range(count):
            f.advance(chunk)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(3)
    tracemalloc.start()
    try:
        early, late = held_after(10), held_after(40)
    finally:
        tracemalloc.stop()
    assert late - early < 2 * chunk.nbytes  # NumPy's own caches are still filling
