"""`statlin identify`: learn a simulator from logs."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

import statlin as sl
from statlin.cli import common, reading, trials
from statlin.support import destinations
from statlin.support.checks import refuse_repeats
from statlin.support.facade import inside
from statlin.support.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

EXAMPLES = """examples:
  statlin identify train.csv --input u --output y --test test.csv --plot fit.png
  statlin identify monday.csv tuesday.csv --input pump --input valve --output level --save tank.npz
  statlin identify sales.csv --output sales --steps 3
"""


def register(commands: common.Commands) -> None:
    summary = "learn a simulator of a plant from records of its inputs and outputs"
    parser = common.add_command(commands, "identify", summary, EXAMPLES)
    add = parser.add_argument
    count = common.at_least(1)
    add("train", type=Path, nargs="+", metavar="TRAIN", help="logs with evenly sampled rows")
    trials.add_options(parser, are_required=True)
    add("--test", type=Path, action="append", default=[], help="a log to score; repeat for several")
    add("--order", type=count, dest="states", metavar="N", help="states; chosen if not given")
    hint = "dead time, once for all inputs or once for each; found if not given"
    add("--delay", type=common.at_least(0), action="append", metavar="ROWS", help=hint)
    add("--members", type=count, default=10, metavar="N", help="networks to fit; default 10")
    add("--polish", action=argparse.BooleanOptionalAction, help="chosen if not given")
    add("--seed", type=common.at_least(0), default=0, metavar="N", help="default 0")
    add("--jobs", type=count, default=-1, metavar="N", help="cores to use; default all")
    add(
        "--save",
        type=destinations.named,
        metavar="PLANT.npz",
        help="keep the plant, for statlin simulate",
    )
    reading.add_options(parser)
    parser.set_defaults(run=run)


def _delay(given: list[int] | None, inputs: list[str]) -> int | list[int] | None:
    if given is None:
        return None
    if not inputs or len(given) not in (1, len(inputs)):
        raise ValueError(
            f"give --delay once, or once for each --input; got {len(given)} for {len(inputs)}"
        )
    return given if len(given) > 1 else given[0]


def run(options: argparse.Namespace) -> None:
    inputs = options.input
    outputs = options.output
    paths = [*options.train, *options.test]
    refuse_repeats("--input and --output", [*inputs, *outputs])
    delay = _delay(options.delay, inputs)
    common.check_outputs(paths, figure=options.plot, plant=options.save)
    records = [trials.read(path, options, inputs, outputs) for path in paths]
    roles = {"train": records[: len(options.train)], "test": records[len(options.train) :]}
    for record in records:
        record.check_scorable(options.init)
    period = trials.common_period(records)

    def titled(frame: pd.DataFrame) -> pd.DataFrame:
        """The plant keeps the names in full, so that a log in other units is not taken for them."""
        return frame.rename(columns=records[0].titles).reset_index(drop=True)

    with progress_bar("Identifying") as show:
        plant = sl.identify(
            [titled(record.u) for record in roles["train"]],
            [titled(record.y) for record in roles["train"]],
            order=options.states,
            delay=delay,
            members=options.members,
            seed=options.seed,
            polish=options.polish,
            n_jobs=options.jobs,
            progress=show,
        )
    simulator = inside(plant)
    simulator.period = period
    if options.save:  # first, so that a test record that diverges does not cost the fit
        sl.save(plant, str(options.save))
    runs = {
        role: [trials.run(plant, r, options) for r in each] for role, each in roles.items() if each
    }
    if options.plot:
        shown = [(role, trial) for role, each in runs.items() for trial in each]
        common.save_figure(trials.figure(shown), options.plot)
    facts = {
        "inputs": inputs,
        "outputs": outputs,
        "order": len(simulator.members[0].states),
        "delay": dict(zip(inputs, plant.delay, strict=True)),
        "members": len(simulator.members),
        "seed": options.seed,
        "init": options.init,
        "held_out_rmse": trials.by_name(outputs, plant.held_out),
    }
    scores = {role: trials.scores(each) for role, each in runs.items()}
    if options.json:
        for role, found in scores.items():
            facts |= {
                trials.KEYS[kind].format(f"{role}_"): by_output for kind, by_output in found.items()
            }
        common.report(json.dumps(facts, indent=2, allow_nan=False), options.plot, options.save)
        return
    orders = " or ".join(map(str, simulator.orders))
    models = "1 model" if len(simulator.members) == 1 else f"{len(simulator.members)} models"
    rows = sum(len(record.y) for record in roles["train"])
    lines = [
        f"Fitted {models} of order {orders} to {rows} rows{'' if inputs else ' with no input'}."
    ]
    for name, late in zip(inputs, plant.delay, strict=True):
        if late:
            lines.append(f"Dead time of {name}: {late} row{'s' * (late > 1)}")
    for role, found in scores.items():
        lines += trials.in_words(found, f"{role} ", options.steps)
    lines += common.saved(figure=options.plot, plant=options.save)
    common.report(common.as_text(lines), options.plot, options.save)
