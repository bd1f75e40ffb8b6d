"""This folder holds more files that release 0.1 wrote, each for one test. They never change.

stream-by-row.npz is described in tests/estimators/running/test_stream_safety.py. To make the
others, run this file with that release on the path.
"""

import runpy
from pathlib import Path

import statlin as sl

HERE = Path(__file__).parent
SAMPLES = runpy.run_path(str(HERE.parent / "make.py"))

for form in ("sqrt", "dense"):
    kf = sl.KF(SAMPLES["polynomial"](), form=form)
    kf.advance(SAMPLES["Y"][:2])
    sl.save(kf, HERE / f"mid-start-{form}.npz")
