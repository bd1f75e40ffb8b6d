"""Runs the notebooks, and then their checks on the solutions: python notebooks/run.py [NUMBER ...]

With --write, each notebook keeps its new outputs and figures.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

HERE = Path(__file__).resolve().parent


def run(path, write):
    """Returns what went wrong, if anything did."""
    notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
    lesson = list(notebook.cells)
    checks = [cell.source for cell in lesson if "check" in cell.metadata.get("tags", ())]
    solutions = (HERE / "solutions" / path.name).with_suffix(".py").read_text("utf-8")
    graded = ["import course; course.STRICT = True", solutions, *checks]
    notebook.cells += map(nbformat.v4.new_code_cell, graded)
    try:
        place = {"metadata": {"path": HERE}}
        NotebookClient(notebook, timeout=300, resources=place, record_timing=False).execute()
    except CellExecutionError as error:
        return f"{path.name}: {error}"
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    if warned := [output.text for output in outputs if output.get("name") == "stderr"]:
        return f"{path.name} wrote to standard error: {warned[0]}"
    if write:
        notebook.cells = lesson
        nbformat.write(notebook, path)
    print(f"{path.name}: {len(checks)} solutions, {time.perf_counter() - start:.0f} s", flush=True)
    return None if checks else f"{path.name} has no exercises"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    paths = sorted(HERE.glob("*.ipynb"))
    paths = [path for path in paths if not options.numbers or int(path.name[:2]) in options.numbers]
    # The kernel is whichever `python` comes first.
    os.environ["PATH"] = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]
    with ProcessPoolExecutor(2) as pool:
        failures = list(filter(None, pool.map(partial(run, write=options.write), paths)))
    sys.exit("\n".join(failures) or not paths)
