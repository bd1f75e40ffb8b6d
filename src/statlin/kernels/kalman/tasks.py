"""Two ways to list stages: all on one struct, or each on a struct of its own."""

from statlin.backend import Address, Addresses, Struct, call, kernel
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
