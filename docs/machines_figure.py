"""Draws bounds.png from the example in machines.md: python docs/machines_figure.py"""

import re
from pathlib import Path

import numpy as np
from matplotlib import pyplot

HERE = Path(__file__).parent
blocks = re.findall(r"```python\n(.*?)```", (HERE / "machines.md").read_text("utf-8"), re.S)
found = {}
exec("\n".join(blocks[:2]), found)
figure, axes = pyplot.subplots(figsize=(8, 3.4), layout="constrained")
for (name, result), colour in zip(found["results"].items(), ("C0", "C1"), strict=True):
    mean, reach = result.mean[:, 0], 1.96 * result.std[:, 0]
    axes.plot(result.t, mean, color=colour, label=name)
    axes.fill_between(result.t, mean - reach, mean + reach, color=colour, alpha=0.2, lw=0)
axes.plot(result.t, np.ravel(found["truth"]), "k--", lw=1, label="truth")
axes.set(xlabel="step", ylabel="state of charge", ylim=(0.75, None))
axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
figure.savefig(HERE / "bounds.png", dpi=100)
