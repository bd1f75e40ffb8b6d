"""Draws time against state size, rows and weights."""

import jobs
import linear
from matplotlib.figure import Figure

ROUNDS = 9
STATES = (2, 4, 8, 16, 32, 64)
ROWS = (10, 100, 1000, 10_000, 100_000)
WEIGHTS = (19, 67, 259, 1027)
COLOURS = {"dense": "C0", "sqrt": "C1", "EKF": "C0", "moments": "C4"}
COLOURS |= {"statsmodels": "C2", "filterpy": "C3"}


def draw(path, size, rounds):
    """Returns the contests behind the points. Peers that compile for each size are left out."""
    peers = {name: jobs.LINEAR_PEERS[name] for name in ("statsmodels", "filterpy")}

    def kf(problem):
        return jobs.kf(f"KF, {len(problem.P)} states, {len(problem.y)} rows", problem, peers=peers)

    panels = {
        "States, with half as many outputs": {
            n: kf(linear.full(n, n // 2, size(5000 if n <= 16 else 500))) for n in STATES
        },
        "Rows in one call, with 4 states": {size(k): kf(linear.tracker(size(k))) for k in ROWS},
        "Weights in a joint filter": {w: jobs.joint(w, size(30_000 // w)) for w in WEIGHTS},
    }
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    for axes, (label, contests) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        times = {x: contest.run(min(rounds, ROUNDS)).times for x, contest in contests.items()}
        for name, colour in COLOURS.items():
            if points := {x: found[name] for x, found in times.items() if name in found}:
                style, title = ("o--", name) if name in peers else ("o-", f"statlin, {name}")
                axes.loglog(list(points), list(points.values()), style, color=colour, label=title)
        axes.set(xlabel=label, ylabel="µs per step")
        axes.set_xticks(list(times), [f"{x:,}" for x in times])
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    return [contest for contests in panels.values() for contest in contests.values()]
