"""Draws friction.png from the README's example: python docs/readme_figure.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

HERE, found = Path(__file__).parent, {}
exec(
    re.search(r"```python\n(.*?)```", (HERE.parent / "README.md").read_text("utf-8"), re.S)[1],
    found,
)
rates, mean, reach = found["rates"], found["curve"].mean[:, 0], 1.96 * found["curve"].std[:, 0]
figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
axes.plot(rates, mean, label="learned in one pass")
axes.fill_between(rates, mean - reach, mean + reach, alpha=0.25, label="95% band")
axes.plot(rates, np.tanh(2 * rates), "k--", lw=1, label="true")
axes.set(xlabel="rate (rad/s)", ylabel="friction (rad/s²)")
axes.legend()
figure.savefig(HERE / "friction.png", dpi=100)
