"""Learning with no settings: python benchmarks/learning DATA [--only PART...]

DATA is the folder that holds kink, battery, tclab and the three mrclam runs; see docs/data.md.
Every fit uses the defaults. The output is Markdown.
"""

import argparse
from pathlib import Path

import battery
import flawed
import formulas
import kink
import known_plants
import more_plants
import new_plants
import robot
import simulated
import tclab
import timing
from common import MODES, describe

KNOWN = known_plants.PLANTS
MORE = more_plants.PLANTS
NEW = new_plants.PLANTS
PARTS = {
    "plants": lambda options: simulated.report(
        "Simulated plants, in steps", [plant.stepped() for plant in KNOWN.values()], options
    ),
    "continuous": lambda options: simulated.report(
        "Simulated plants, in continuous time", KNOWN.values(), options
    ),
    "more": lambda options: simulated.report(
        "More simulated plants, in steps", [plant.stepped() for plant in MORE.values()], options
    ),
    "new": lambda options: simulated.report(
        "New simulated plants, in steps", [plant.stepped() for plant in NEW.values()], options
    ),
    "formulas": formulas.report,
    "flawed": lambda options: flawed.report(
        "The new plants with a second fault", [plant.stepped() for plant in NEW.values()], options
    ),
    "kink": kink.report,
    "battery": battery.report,
    "tclab": tclab.report,
    "robot": robot.report,
    "time": timing.report,
}
NAMES = [*KNOWN, *MORE, *NEW, *kink.LEVELS, *battery.RECORDS, *tclab.TESTS, *robot.RUNS]


def parse():
    parser = argparse.ArgumentParser(prog="python benchmarks/learning", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="the folder of data sets")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    add("--seeds", type=int, default=10, help="records of each simulated plant")
    add("--modes", nargs="+", choices=MODES, default=MODES, help="`learn`, `DualFilter` or both")
    add("--names", nargs="+", choices=NAMES, default=NAMES, help="the rows to run")
    add("--jobs", type=int, default=1, help="processes; the time part always uses one")
    options = parser.parse_args()
    if min(options.seeds, options.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    return options


if __name__ == "__main__":
    options = parse()
    describe()
    for part in options.only:
        PARTS[part](options)
