"""Exported filters: python benchmarks/exported.py [size] [agreement] [million] (about ten minutes)

size        flash and RAM on a Cortex-M4, which needs arm-none-eabi-gcc and newlib
agreement   the worst gap from Python over 4,000 rows
million     the same in float32, looked at 100 times in a million rows; it fails on a bad covariance
"""

import ctypes
import functools
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import describe

import statlin as sl
from statlin.cli.demo import pendulum

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from exporting import C99, CASES, CORTEX_M4, Case, Compiled, gaps_between, gaps_from_python, run

CALLS = [f"filter_{call}" for call in ("init", "predict", "update", "mean", "cov")]

TAKE_ROWS = """
#include "filter.h"
int take_rows(filter_t *f, const real *row, int count)
{
    for (int k = 0; k < count; k++, row += 1 + FILTER_INPUTS + FILTER_OUTPUTS) {
        if (filter_predict(f, row[0], 0) || filter_update(f, row + 1 + FILTER_INPUTS, row + 1)) {
            return 1;
        }
    }
    return 0;
}
"""


@functools.cache
def learned_friction():
    return pendulum.learn_friction(pendulum.simulate(0), lambda _: None)


def learned(rows):
    """What `statlin demo` learns, carrying on in a dual filter."""
    return CASES["demo"](rows)._replace(filter=sl.DualFilter(learned_friction().joint))


FILTERS = CASES | {"learned": learned}


def deepest_stack(graph):
    """In bytes, from gcc's call graph. It leaves out libm's own frames."""
    frames = {name: int(size) for name, size in re.findall(r'title: "(.*?)".*?(\d+) bytes', graph)}
    edges = set(re.findall(r'sourcename: "(.*?)" targetname: "(.*?)"', graph))
    # A call through a pointer may reach any formula or activation, but none that is under way.
    pointed_to = [name for name in frames if re.search("as_written|curve|moments|softmax", name)]
    edges |= {("__indirect_call", name) for name in pointed_to}

    def depth(name, path):
        later = [
            to for start, to in edges if start == name and (to not in frames or to not in path)
        ]
        return frames.get(name, 0) + max((depth(to, path | {name}) for to in later), default=0)

    return max(depth(call, frozenset()) for call in CALLS)


def size(name, folder):
    kf = FILTERS[name](10).filter
    for dtype in ("float32", "float64"):
        sl.export_c(kf, folder, dtype=dtype)
        (folder / "one.c").write_text('#include "filter.h"\nfilter_t one;\n')
        run(*CORTEX_M4, "-c", "-fcallgraph-info=su", "filter.c", "one.c", cwd=folder)
        linking = ["--specs=nano.specs", "-nostartfiles", "-Wl,-e,filter_init", "-o", "whole.elf"]
        run(*CORTEX_M4, "filter.o", *linking, "-lm", cwd=folder)
        table = run("arm-none-eabi-size", "filter.o", "whole.elf", "one.o", cwd=folder)
        own, whole, one = np.loadtxt(table.splitlines(), int, skiprows=1, usecols=(0, 1, 2))
        stack = deepest_stack((folder / "filter.ci").read_text())
        print(
            f"{name}, {len(kf.state.mean)} entries, {dtype}: flash {own[0]:,} bytes, or "
            f"{whole[0] + whole[1]:,} with libraries; filter_t {one[2]:,}; stack {stack:,}"
        )


def report(label, gaps):
    print("{}: mean {:.1e} deviations, covariance {:.1e}, states alone {:.1e}".format(label, *gaps))


def agreement(name, folder):
    case = FILTERS[name](4000)
    for dtype in ("float64", "float32"):
        compiled = Compiled(case.filter, folder, dtype, "-O2")
        report(f"{name}, {dtype}", gaps_from_python(case, compiled))
    for seed in range(5 if name == "demo" else 0):
        record = pendulum.simulate(seed)
        dual = sl.DualFilter(pendulum.joint_model(seed))
        case = Case(dual, record.y[:, None], record.u[:, None], pendulum.DT)
        compiled = Compiled(dual, folder / str(seed), "float32", "-O2")
        report(f"the demo's record {seed}, float32", gaps_from_python(case, compiled))


def million(name, folder):
    case = FILTERS[name](1_000_000)
    compiled = Compiled(case.filter, folder, "float32", "-O2")
    (folder / "rows.c").write_text(TAKE_ROWS)
    run(*C99, "-O3", "-shared", "-fPIC", "rows.c", "filter.c", "-lm", "-o", "rows.so", cwd=folder)
    take_rows = ctypes.CDLL(str(folder / "rows.so")).take_rows
    log = case.log()
    time = np.cumsum(log[:, 0].astype(np.longdouble)).astype(float)
    kf = case.filter.copy()
    gaps = []
    for rows in np.split(np.arange(len(log)), 100):
        kf.advance(case.y[rows], time=time[rows], u=None if case.u is None else case.u[rows])
        assert not take_rows(compiled.struct.ctypes, log[rows].astype(np.float32).ctypes, len(rows))
        std = np.sqrt(np.diagonal(compiled.cov))
        assert np.linalg.eigvalsh(compiled.cov / np.outer(std, std))[0] > -1e-5
        gaps.append(gaps_between(kf.state, compiled))
    for count in (10, 100):
        report(f"{name}, {count * 10_000:,} rows", np.max(gaps[:count], axis=0))


if __name__ == "__main__":
    describe()
    jobs = {job.__name__: job for job in (size, agreement, million)}
    for chosen in sys.argv[1:] or jobs:
        for case_name in CASES if chosen == "million" else FILTERS:
            with tempfile.TemporaryDirectory() as scratch:
                jobs[chosen](case_name, Path(scratch))
