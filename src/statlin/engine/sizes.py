"""What filters and results will cost. Too much memory is refused before any of it is taken."""

from statlin.engine.recipe import Recipe
from statlin.engine.system import System
from statlin.support import checks

RESULT_BYTES = 16 * 2**30
SQUARES = 8  # about how many n × n arrays a filter of n states works with


def filter_numbers(system: System, recipe: Recipe) -> int:
    """The size of a Gaussian filter's working arrays. Each sensor has some of its own."""
    total = system.size + recipe.passengers
    numbers = (SQUARES - 2) * total**2
    for sensor in system.sensors:
        width = sensor.size + total
        numbers += 3 * sensor.size**2 + 2 * width * (width if recipe.is_root else sensor.size)
    return max(numbers, SQUARES * total**2)


def check_filter(system: System, recipe: Recipe) -> None:
    kind = "smoother" if recipe.passengers else recipe.planner.noun
    what = f"a {kind} of {_counted(system.size, 'state')} and {_counted(system.outputs, 'output')}"
    checks.check_size(what, filter_numbers(system, recipe), "use fewer")


def _counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count:,} {noun}s"


def check_squares(what: str, size: int) -> None:
    """For other work that needs as many square arrays as a filter does."""
    checks.check_size(what, SQUARES * size**2, "use fewer")


def check_result(
    rows: int, kept: int, system: System, advice: str = "filter it in pieces with advance"
) -> None:
    """For covariances of `kept` entries, and then for all else that a row holds."""
    what = f"a result of {rows:,} rows"
    rest = row_width(system)
    checks.check_size(f"the covariances in {what}", rows * kept**2, advice, RESULT_BYTES)
    checks.check_size(what, rows * rest, advice, RESULT_BYTES)


def row_width(system: System) -> int:
    """A row's time, number, NIS, mean, inputs, outputs, residuals and weights."""
    return 3 + len(system.states) + len(system.inputs) + 2 * system.outputs + len(system.sensors)


def check_forecast(rows: int, system: System, has_covs: bool = True) -> None:
    check_result(rows, len(system.states) if has_covs else 0, system, "forecast fewer rows")


def check_paths(count: int, numbers: int) -> None:
    """For trajectories with this many numbers each."""
    checks.check_size(f"{count:,} trajectories", count * numbers, "draw fewer at a time")


def check_steps(rows: int, snapshot: int) -> None:
    """Each step keeps two snapshots, and an innovation of about that size."""
    advice = "leave out steps=True, or filter it in pieces with advance"
    checks.check_size(f"the steps of {rows:,} rows", 3 * rows * snapshot, advice, RESULT_BYTES)


def row_work(system: System, recipe: Recipe) -> int:
    """Roughly how many multiplications a Gaussian filter's algebra takes in one row."""
    total = system.size + recipe.passengers
    work = 200 + total**2 * (total if recipe.is_root else system.dynamics.size)
    for sensor in system.sensors:
        work += (sensor.size + total) ** 2 * (sensor.size + 1)
    return work
