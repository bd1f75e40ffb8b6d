"""Draws own-network.png from the example in own-network.md: python docs/own_network_figure.py"""

import re
from pathlib import Path

import numpy as np
from matplotlib import pyplot

HERE = Path(__file__).parent
blocks = re.findall(r"```python\n(.*?)```", (HERE / "own-network.md").read_text("utf-8"), re.S)
found = {}
exec("\n".join(blocks[:3]), found)
speeds = np.linspace(-3, 3, 200)
truth = 1.2 * found["true_drag"](speeds)
figure, axes = pyplot.subplots(figsize=(8, 3.4), layout="constrained")
for name, label, colour in (("net", "as trained", "C1"), ("adapted", "adapted", "C0")):
    belief = found[name].predict(speeds)
    error, reach = belief.mean[:, 0] - truth, 1.96 * belief.std[:, 0]
    axes.plot(speeds, error, color=colour, label=f"{label}, with its 95% band")
    axes.fill_between(speeds, error - reach, error + reach, color=colour, alpha=0.25, lw=0)
axes.axvspan(found["y"].min(), found["y"].max(), color="0.93", zorder=0, label="speeds in service")
axes.axhline(0, color="k", ls="--", lw=1)
axes.set(xlabel="speed", ylabel="error in the worn cart's drag")
axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
figure.savefig(HERE / "own-network.png", dpi=100)
