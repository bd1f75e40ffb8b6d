"""`statlin simulate`: run a saved plant on a log's inputs."""

import argparse
import json
from pathlib import Path
from typing import Any

import statlin as sl
from statlin.cli import common, reading, trials, writing
from statlin.estimators.identification.plant_records import Units
from statlin.support import checks, destinations
from statlin.support.facade import inside
from statlin.support.progress import progress_bar

EXAMPLES = """examples:
  statlin simulate tank.npz wednesday.csv --plot check.png
  statlin simulate tank.npz plan.csv --out levels.csv

Where the log has the plant's outputs, their first rows set its state and the rest are scored.
"""


def register(commands: common.Commands) -> None:
    summary = "run a plant that statlin identify has saved on the inputs in a log"
    parser = common.add_command(commands, "simulate", summary, EXAMPLES)
    add = parser.add_argument
    add("plant", type=Path, metavar="PLANT.npz")
    add("log", type=Path, metavar="LOG", help="sampled like the plant's training logs")
    trials.add_options(parser, are_required=False)
    add(
        "--out",
        type=destinations.named,
        metavar="F.csv",
        help="write each output and its standard deviation",
    )
    reading.add_options(parser)
    parser.set_defaults(run=run)


def _names(flag: str, given: list[str] | None, units: Units, own: tuple[str, ...]) -> list[str]:
    names = [str(name) for name in units.names or own]
    if given and not names:
        raise ValueError(f"{flag} was given, but the plant has no input")
    if given and len(given) != len(names):
        raise ValueError(f"{flag} must stand in for each of {checks.listed(names)}, in that order")
    return given or names


def run(options: argparse.Namespace) -> None:
    common.check_outputs([options.plant, options.log], figure=options.plot, table=options.out)
    plant = sl.load(options.plant)
    if not isinstance(plant, sl.Plant):
        raise ValueError(f"{options.plant} holds a {type(plant).__name__}, and not a plant")
    member = inside(plant).members[0]
    inputs = _names("--input", options.input, inside(plant).inputs, member.inputs)
    outputs = _names("--output", options.output, inside(plant).outputs, member.outputs)
    checks.refuse_repeats("--input and --output", [*inputs, *outputs])
    needs_outputs = bool(options.output) or not inputs
    record = trials.read(options.log, options, inputs, outputs, needs_outputs)
    trials.common_period([record], inside(plant).period)
    with progress_bar("Simulating"):
        trial = trials.run(plant, record, options)
    if options.plot:
        common.save_figure(trials.figure([("simulation", trial)]), options.plot)
    if options.out:
        writing.write_csv(options.out, _columns(trial))
    scores = trials.scores([trial])
    if options.json:
        facts = {"inputs": inputs, "outputs": outputs, "rows": len(record.y), "init": options.init}
        found = {trials.KEYS[kind].format(""): by_output for kind, by_output in scores.items()}
        text = json.dumps(facts | found, indent=2, allow_nan=False)
    else:
        lines = [f"Simulated {len(record.y)} rows.", *trials.in_words(scores, "", options.steps)]
        text = common.as_text(lines + common.saved(simulation=options.out, figure=options.plot))
    common.report(text, options.out, options.plot)


def _columns(trial: trials.Trial) -> dict[str, Any]:
    index = trial.record.y.index
    columns = [(index.name, index)]
    for kind, suffix in (("free", ""), ("ahead", "_ahead")):
        if belief := trial.runs.get(kind):
            for k, name in enumerate(trial.record.y):
                columns += [
                    (name + suffix, belief.mean[:, k]),
                    (f"{name}{suffix}_std", belief.std[:, k]),
                ]
    checks.refuse_repeats("the columns to write", [name for name, _ in columns])
    return dict(columns)
