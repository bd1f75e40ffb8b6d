"""`statlin identify`: learn a simulator from a CSV record."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

import statlin as sl
from statlin.checks import Array, refuse_repeats
from statlin.cli import common
from statlin.progress import progress_bar
from statlin.tables import read_columns

EXAMPLE = "example: statlin identify train.csv --input u --output y --test test.csv --plot fit.png"


def register(commands: Any) -> None:
    summary = "learn a simulator of a plant from a record of its inputs and output"
    parser = commands.add_parser(
        "identify", help=summary, description=summary.capitalize() + ".", epilog=EXAMPLE
    )
    add = parser.add_argument
    add("train", type=Path, metavar="TRAIN.csv", help="evenly sampled rows under a line of names")
    add("--input", action="append", required=True, metavar="COLUMN", help="repeat for several")
    add("--output", action="append", required=True, metavar="COLUMN")
    add("--test", type=Path, metavar="TEST.csv", help="a second record to simulate and score")
    add(
        "--init",
        type=common.at_least(1),
        default=50,
        metavar="ROWS",
        help="leading outputs that set a simulation's state and are not scored; default 50",
    )
    add("--seed", type=common.at_least(0), default=0, metavar="N", help="default 0")
    add("--plot", type=Path, metavar="FILE", help="save a figure of the simulations")
    add("--json", action="store_true", help="print the results as JSON, and nothing else")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    if len(options.output) > 1:
        raise ValueError("--output takes one column")
    names, init, output = [*options.input, *options.output], options.init, options.output[0]
    refuse_repeats("--input and --output", names)
    paths = {"train": options.train} | ({"test": options.test} if options.test else {})
    records = {role: read_columns(path, names) for role, path in paths.items()}
    for role, record in records.items():
        if len(record) <= init:
            raise ValueError(
                f"{paths[role]} has {len(record)} rows, so --init {init} leaves none to score"
            )
    if options.plot:
        common.check_figure_path(options.plot, *paths.values())
    with progress_bar("Identifying") as show:
        train = records["train"]
        plant = sl.identify(train[:, :-1], train[:, -1], seed=options.seed, progress=show)
    runs = {role: plant.simulate(r[:, :-1], y_init=r[:init, -1]) for role, r in records.items()}
    errors = {role: (runs[role].mean[:, 0] - r[:, -1])[init:] for role, r in records.items()}
    rmse = {role: float(np.sqrt(np.mean(error**2))) for role, error in errors.items()}
    if options.plot:
        common.save_figure(_figure(records, runs, rmse, output, init), options.plot)
    order, members = len(plant.members[0].states), len(plant.members)
    if options.json:
        facts = {"inputs": options.input, "outputs": [output], "order": order, "members": members}
        scores = {f"{role}_rmse": {output: value} for role, value in rmse.items()}
        print(json.dumps(facts | {"seed": options.seed, "init": init} | scores, indent=2))
        return
    print(f"Fitted {members} models of order {order} to {len(train)} rows.")
    for role, value in rmse.items():
        print(f"Free-run {role} RMSE of {output}: {value:.4g}")
    if options.plot:
        print(f"Saved the figure as {options.plot}")


def _figure(
    records: dict[str, Array],
    runs: dict[str, sl.Gaussian],
    rmse: dict[str, float],
    output: str,
    init: int,
) -> Any:
    from statlin.plots import band, plain

    figure = common.new_figure(10, 0.5 + 2.8 * len(records))
    panels = figure.subplots(len(records), squeeze=False)[:, 0]
    for panel, (role, record) in zip(panels, records.items(), strict=True):
        rows = np.arange(len(record))
        panel.axvspan(0, init, color="0.92", label="sets the state")
        panel.plot(rows, record[:, -1], "k", lw=1, label="measured")
        band(panel, rows, runs[role].mean[:, 0], runs[role].std[:, 0], "simulated")
        panel.set(
            xlabel="row", ylabel=plain(output), title=f"{role}: free-run RMSE {rmse[role]:.3g}"
        )
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return figure
