"""Models of real machines: python benchmarks/machines DATA [--only PART...]

DATA is the folder that holds kitti, crazyflie, broad_imu and battery; see docs/data.md. The
output is Markdown.
"""

import argparse
from pathlib import Path

import broad
import charge
import crazyflie
import kitti

PARTS = {
    "kitti": kitti.report,
    "crazyflie": crazyflie.report,
    "broad": broad.report,
    "charge": charge.report,
}


def parse():
    parser = argparse.ArgumentParser(prog="python benchmarks/machines", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="the folder of data sets")
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    return parser.parse_args()


if __name__ == "__main__":
    options = parse()
    for part in options.only:
        PARTS[part](options)
