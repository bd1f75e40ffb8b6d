"""Keeping samples within bounds.

A particle is a possible state, so each one is clipped. An ensemble stands for a Gaussian, and has
no spread but its members' own, which clipping would wear away. So it is moved as a whole until its
mean is within bounds, and `maps.confined` serves the members that are left beyond.
"""

from statlin.backend import OPTIONAL, Vector, call, kernel, stage
from statlin.kernels.basics.bounds import Projection, clip, is_outside, project
from statlin.kernels.basics.geometry import minus, plus
from statlin.kernels.basics.linalg import assign
from statlin.kernels.basics.products import correlate
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.tasks import Task
from statlin.kernels.samples.cloud import Cloud


class Confiner(Task):
    cloud: Cloud
    point: Vector
    move: Vector
    member: Vector
    projection: Projection = OPTIONAL  # of `point`, for `project_ensemble`


@stage
def clip_particles(task: Confiner) -> int:
    box = task.cloud.box
    for i in range(len(box.entries)):
        row = task.cloud.samples[box.entries[i]]
        for k in range(len(row)):
            row[k] = min(max(row[k], box.low[i]), box.high[i])
    return OK


@kernel
def _strays(task: Confiner) -> bool:
    """Whether the mean is outside. It is left in `point`."""
    cloud = task.cloud
    call(cloud.summarise, cloud)
    assign(task.point, 1.0, cloud.mean)
    return is_outside(task.cloud.box, task.point)


@kernel
def _follow(task: Confiner) -> None:
    """Move every member by the way from the mean to `point`."""
    cloud = task.cloud
    member = task.member
    minus(cloud.geometry, task.move, task.point, cloud.mean)
    for k in range(len(cloud.weights)):
        for j in range(len(member)):
            member[j] = cloud.samples[j, k]
        plus(cloud.geometry, task.point, member, task.move)
        for j in range(len(member)):
            cloud.samples[j, k] = task.point[j]


@stage
def clip_ensemble(task: Confiner) -> int:
    if _strays(task):
        clip(task.cloud.box, task.point)
        _follow(task)
    return OK


@stage
def project_ensemble(task: Confiner) -> int:
    if not _strays(task):
        return OK
    cloud = task.cloud
    p = task.projection
    for i in range(len(p.rows)):
        correlate(p.rows[i], cloud.anomalies, cloud.anomalies[p.box.entries[i]])
    project(p, cloud.geometry)
    _follow(task)
    return OK
