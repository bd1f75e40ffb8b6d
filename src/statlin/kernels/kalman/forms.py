"""The forms in which a filter may hold its covariance, each with its stages in order."""

from dataclasses import dataclass

from statlin.backend import Stage
from statlin.kernels.diffuse import elimination
from statlin.kernels.kalman import dense, sqrt, update
from statlin.kernels.kalman.steps import FilterStep, Prediction, Update


@dataclass(frozen=True)
class Form:
    """What a step does once a rule has linearized its map.

    A prediction runs `project`, then `propagate`. An update runs `project`, `compare`, `whiten`,
    any outlier rule, `condition_spread`, any amendments, and `condition_mean`.
    """

    name: str
    is_root: bool  # whether the belief's spread is a factor U, or else P
    project: Stage[FilterStep]
    propagate: tuple[Stage[Prediction] | Stage[FilterStep], ...]
    compare: tuple[Stage[Update] | Stage[FilterStep], ...]
    whiten: Stage[Update]
    condition_spread: Stage[Update]
    condition_mean: tuple[Stage[Update], ...]


DENSE = Form(
    name="dense",
    is_root=False,
    project=dense.project,
    propagate=(dense.propagate,),
    compare=(update.subtract, update.find_floor, dense.compare),
    whiten=update.whiten,
    condition_spread=dense.condition,
    condition_mean=(update.shift_mean,),
)

SQRT = Form(
    name="square-root",
    is_root=True,
    project=sqrt.project,
    propagate=(sqrt.stack_prediction, sqrt.triangularise),
    compare=(update.subtract, update.find_floor, sqrt.stack_update, sqrt.triangularise),
    whiten=update.whiten,
    condition_spread=sqrt.condition,
    condition_mean=(update.shift_mean,),
)

# The square-root form with flat sources. It serves either of the others through a diffuse start.
OPENING = Form(
    name="diffuse opening",
    is_root=True,
    project=sqrt.project,
    propagate=(sqrt.stack_prediction, sqrt.triangularise, elimination.propagate),
    compare=(
        update.subtract,
        update.find_floor,
        sqrt.stack_update,
        elimination.resolve,
        sqrt.triangularise,
    ),
    whiten=update.whiten,
    condition_spread=sqrt.condition,
    condition_mean=(update.shift_mean, elimination.condition),
)
