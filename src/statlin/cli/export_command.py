"""`statlin export`: write a saved filter as C."""

import argparse
from pathlib import Path

import statlin as sl
from statlin.cli import common

EXAMPLES = """examples:
  statlin export ekf.npz firmware
  statlin export ekf.npz firmware --name battery --dtype float32

Save the filter in Python with statlin.save. The C starts from the state that it had then.
"""


def register(commands: common.Commands) -> None:
    parser = common.add_command(commands, "export", "write a saved filter as C99", EXAMPLES)
    parser.description = "Write a saved filter as C99, with an example program."
    add = parser.add_argument
    add("saved", type=Path, metavar="SAVED.npz")
    add("folder", type=Path, metavar="FOLDER", help="it is made if need be")
    add("--name", default="filter", help="of the files and the functions (default: filter)")
    add(
        "--dtype",
        choices=["float64", "float32"],
        default="float64",
        help="in which the C computes (default: float64)",
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    saved = sl.load(options.saved)
    if not isinstance(saved, sl.GaussianFilter):
        raise ValueError(
            f"{options.saved} holds a {type(saved).__name__}; save a KF, EKF, DualFilter or "
            "GaussianFilter to export"
        )
    paths = sl.export_c(saved, options.folder, name=options.name, dtype=options.dtype)
    print(common.as_text([f"Wrote {path}" for path in paths]))
