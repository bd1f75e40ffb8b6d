"""Draws friction.png from the README's example: python docs/readme_figure.py"""

import re
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
found = {}
exec(
    re.search(r"```python\n(.*?)```", (HERE.parent / "README.md").read_text("utf-8"), re.S)[1],
    found,
)
figure = found["figure"]
(axes,) = figure.axes
rates = np.linspace(*axes.get_xlim(), 201)
axes.plot(rates, np.tanh(2 * rates), "k--", lw=1)
axes.annotate("true (dashed)", (0.5, np.tanh(1)), (1, 0.3), arrowprops={"arrowstyle": "-"})
axes.set(xlabel="rate w (rad/s)", ylabel="friction (rad/s²)")
figure.savefig(HERE / "friction.png", dpi=100)
