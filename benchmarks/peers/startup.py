"""Seconds from starting Python to a first filtered result."""

import os
import subprocess
import sys
import tempfile
import time

DATA = "import numpy as np; F, H, y = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), np.ones((100, 2))"
OURS = """
import statlin as sl
model = sl.StateSpace(sl.Discrete(F, Q=1), sl.Sensor(H, R=1), prior=sl.Gaussian(np.zeros(4), 1))
sl.KF(model).filter(y)
"""
PEERS = {
    "filterpy": """
from filterpy.kalman import KalmanFilter
f = KalmanFilter(4, 2)
f.x, f.F, f.H = np.zeros(4), F, H
f.batch_filter(y)
""",
    "statsmodels": """
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter
I = np.eye(4)
f = KalmanFilter(y, 4, design=H, obs_cov=np.eye(2), transition=F, selection=I, state_cov=I)
f.initialize_known(np.zeros(4), I)
f.filter()
""",
    "dynamax": """
import jax.numpy as jnp
from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params
params = make_lgssm_params(np.zeros(4), np.eye(4), F, np.eye(4), H, np.eye(2))
lgssm_filter(params, jnp.asarray(y)).filtered_means.block_until_ready()
""",
}


def seconds(script, **environment):
    """None if the script fails."""
    start, command = time.perf_counter(), [sys.executable, "-c", DATA + script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True)
    return None if done.returncode else time.perf_counter() - start


def measure(rounds):
    """Ours on an empty compile cache, ours on the cache that this leaves, and each peer's."""
    with tempfile.TemporaryDirectory() as cache:
        cold, scripts = seconds(OURS, STATLIN_CACHE_DIR=cache), {"statlin": OURS} | PEERS
        runs = [
            {name: seconds(script, STATLIN_CACHE_DIR=cache) for name, script in scripts.items()}
            for _ in range(min(rounds, 2))
        ]
    least = {name: min(filter(None, (run[name] for run in runs)), default=None) for name in scripts}
    return cold, least.pop("statlin"), least
