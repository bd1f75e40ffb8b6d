"""Two ways to list stages: all on one struct, or each on a struct of its own."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from statlin.backend import Address, Addresses, Stage, Struct, call, kernel
from statlin.backend.stages import LOADED
from statlin.kernels.basics.status import OK


class Task(Struct):
    """A stage, with the struct that it takes: this one.

    A feature subclasses it with the fields that it alone needs, and a link to the step that it
    works on. So the step's own struct need not know of the feature.
    """

    stage: Address


@kernel
def run_tasks(tasks: list[Task]) -> int:
    """Run each task in turn, until one fails."""
    for k in range(len(tasks)):
        task = tasks[k]
        status = call(task.stage, task)
        if status:
            return status
    return OK


@kernel
def run_all(stages: Addresses, struct: Struct) -> int:
    """Run each stage on the one struct, until one fails."""
    for k in range(len(stages)):
        status = call(stages[k], struct)
        if status:
            return status
    return OK


def addresses(stages: Iterable[Stage[Any] | Address]) -> Addresses:
    """A list for `run_all`. Each stage is compiled or loaded now."""
    return np.array([s if isinstance(s, int) else s.address for s in stages], dtype=np.int64)


def names(stages: Iterable[Address]) -> list[str]:
    """Such as "sqrt.project", for people to read."""
    return [_name(int(address)) for address in stages]


def _name(address: Address) -> str:
    if address not in LOADED:
        return "(Python)"
    function = LOADED[address].function
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
