"""A belief that is a mixture of modes, whose states are matched by name."""

import math

from statlin.backend import Fixed, Indices, Matrix, Struct, Vector, call, kernel, stage
from statlin.kernels.basics import rotations
from statlin.kernels.basics.geometry import (
    Geometry,
    normalise_entry,
    plus,
    shorten_entry,
    straighten,
)
from statlin.kernels.basics.linalg import (
    Covariance,
    absorb,
    add,
    clear,
    column_dot,
    fill,
)
from statlin.kernels.basics.status import OK
from statlin.kernels.kalman.belief import Belief
from statlin.kernels.kalman.driver import Clock
from statlin.kernels.samples.log_weights import from_logs


class ModeBelief(Struct):
    """One mode's part of the mixture's buffer."""

    buffer: Vector
    clock: Clock
    belief: Belief
    places: Indices  # for each named state: where this mode has it, or −1
    names: Indices  # for each entry of this mode: which named state it is, or −1 for a weight


class Mixture(Struct):
    """The modes, and the mean and covariance that `combine` finds of the named states."""

    components: list[ModeBelief]
    log_probabilities: Vector
    probabilities: Vector
    geometry: Geometry
    mean: Vector
    cov: Matrix
    shares: Matrix  # by mode and state: its probability among the modes that have the state
    offsets: Matrix  # and its mean, less the mixture's


class Mixing(Struct):
    """The belief from which one mode starts a step."""

    mixture: Mixture
    factors: list[Covariance]  # of each mode's spread
    target: Fixed
    weights: Vector  # P(it was in mode i | it is now in the target)
    mean: Vector
    root: Matrix
    offsets: Matrix
    row: Vector


@kernel
def _share_out(mixture: Mixture, a: int) -> int:
    """Fill in the shares of state a, and return the likeliest mode that has it."""
    modes = mixture.components
    logs = mixture.log_probabilities
    best = -1
    for j in range(len(modes)):
        if modes[j].places[a] >= 0 and (best < 0 or logs[j] > logs[best]):
            best = j
    total = 0.0
    for j in range(len(modes)):
        # From the logarithms, since all the modes that have it may be improbable beyond range.
        share = 1.0 if logs[j] == logs[best] else math.exp(logs[j] - logs[best])
        mixture.shares[j, a] = share if modes[j].places[a] >= 0 else 0.0
        total += mixture.shares[j, a]
    for j in range(len(modes)):
        mixture.shares[j, a] /= total
    return best


@kernel
def _combine_mean(mixture: Mixture, a: int) -> None:
    """State a's mean, from offsets to the likeliest mode, so that an angle may cross the cut."""
    modes = mixture.components
    best = _share_out(mixture, a)
    origin = modes[best].belief.mean[modes[best].places[a]]
    shift = 0.0
    for j in range(len(modes)):
        offset = modes[j].belief.mean[modes[j].places[a]] - origin if mixture.shares[j, a] else 0.0
        mixture.offsets[j, a] = shorten_entry(mixture.geometry, a, offset)
        shift += mixture.shares[j, a] * mixture.offsets[j, a]
    for j in range(len(modes)):
        mixture.offsets[j, a] -= shift
    mixture.mean[a] = normalise_entry(mixture.geometry, a, origin + shift)


@kernel
def _combine_rotation(mixture: Mixture, a: int) -> None:
    """The same for the rotation whose three states begin at a."""
    modes = mixture.components
    best = modes[_share_out(mixture, a)]
    origin = rotations.triple(best.belief.mean, best.places[a])
    shift = (0.0, 0.0, 0.0)
    for j in range(len(modes)):
        own = origin
        if mixture.shares[j, a]:
            own = rotations.triple(modes[j].belief.mean, modes[j].places[a])
        offset = rotations.between(origin, own)
        rotations.put(mixture.offsets[j], a, offset)
        shift = rotations.summed(shift, mixture.shares[j, a], offset)
    for j in range(len(modes)):
        offset = rotations.triple(mixture.offsets[j], a)
        rotations.put(mixture.offsets[j], a, rotations.summed(offset, -1.0, shift))
    rotations.put(mixture.mean, a, rotations.composed(origin, shift))


@kernel
def _entry(mode: ModeBelief, a: int, b: int) -> float:
    """A mode's covariance of the named states a and b."""
    i = min(mode.places[a], mode.places[b])
    j = max(mode.places[a], mode.places[b])
    if mode.belief.is_root or mode.clock.is_diffuse:
        return column_dot(mode.belief.spread, i, j)
    return float(mode.belief.spread[i, j])


@kernel
def _mark_unknown(mixture: Mixture, j: int) -> None:
    """Give an infinite variance to the states that mode j knows nothing about."""
    mode = mixture.components[j]
    cov = mixture.cov
    for a in range(len(cov)):
        if mixture.shares[j, a] == 0.0:
            continue
        for k in range(len(mode.belief.flat)):
            if mode.belief.flat[k, mode.places[a]] != 0.0:
                for b in range(len(cov)):
                    cov[a, b] = cov[b, a] = 0.0
                cov[a, a] = math.inf


@stage
def combine(mixture: Mixture) -> int:
    """Each state's moments are those of the modes that have it. With shares s and offsets d,

    cov[a, b] = Σⱼ √(sⱼₐ sⱼᵦ) (Pⱼ[a, b] + dⱼₐ dⱼᵦ),  which is semidefinite whatever they lack.
    """
    modes = mixture.components
    shares = mixture.shares
    offsets = mixture.offsets
    cov = mixture.cov
    from_logs(mixture.log_probabilities, mixture.probabilities)
    for a in range(len(cov)):
        _combine_mean(mixture, a)
    for k in range(len(mixture.geometry.rotations)):
        _combine_rotation(mixture, mixture.geometry.rotations[k])
    for a in range(len(cov)):
        for b in range(a + 1):
            total = 0.0
            for j in range(len(modes)):
                share = math.sqrt(shares[j, a] * shares[j, b])
                if share > 0.0:
                    total += share * (_entry(modes[j], a, b) + offsets[j, a] * offsets[j, b])
            cov[a, b] = cov[b, a] = total
    for j in range(len(modes)):
        if modes[j].clock.is_diffuse:
            _mark_unknown(mixture, j)
    return OK


@kernel
def _place(mixing: Mixing, i: int, b: int) -> int:
    """Where mode i has the target's entry b, or −1."""
    modes = mixing.mixture.components
    name = modes[mixing.target].names[b]
    if i == mixing.target:
        return b
    return int(modes[i].places[name]) if name >= 0 else -1


@kernel
def _absorb_mode(mixing: Mixing, i: int) -> None:
    """Add the sources of mode i's belief, then the target's for what it lacks, then its offset."""
    row = mixing.row
    scale = math.sqrt(mixing.weights[i])
    theirs = mixing.factors[i].root
    ours = mixing.factors[mixing.target].root
    firsts = mixing.mixture.components[mixing.target].belief.geometry.rotations
    for r in range(len(theirs) + len(ours) + 1):
        for b in range(len(row)):
            place = _place(mixing, i, b)
            if r < len(theirs):
                row[b] = scale * theirs[r, place] if place >= 0 else 0.0
            elif r < len(theirs) + len(ours):
                row[b] = scale * ours[r - len(theirs), b] if place < 0 else 0.0
            else:
                row[b] = scale * mixing.offsets[i, b]
        for k in range(len(firsts)):  # from mode i's frame to the mixture's
            back = rotations.undoing(rotations.triple(mixing.offsets[i], firsts[k]))
            turned = rotations.times(rotations.transposed(back), rotations.triple(row, firsts[k]))
            rotations.put(row, firsts[k], turned)
        absorb(mixing.root, row, row[:0])


@stage
def factorise_modes(mixing: Mixing) -> int:
    for i in range(len(mixing.factors)):
        factor = mixing.factors[i]
        if factor.factorise:  # a mode in square-root form has its root already
            status = call(factor.factorise, factor)
            if status:
                return status
    return OK


@stage
def mix(mixing: Mixing) -> int:
    """The moments of Σ wᵢ N(mᵢ, Pᵢ), in the target's states and in square roots.

    What mode i lacks is taken from the target's own belief. Zeros there would bias it.
    """
    modes = mixing.mixture.components
    weights = mixing.weights
    offsets = mixing.offsets
    own = modes[mixing.target].belief
    shift = mixing.mean
    fill(shift, 0.0)
    for i in range(len(modes)):
        for b in range(len(shift)):
            place = _place(mixing, i, b)
            offsets[i, b] = modes[i].belief.mean[place] - own.mean[b] if place >= 0 else 0.0
        straighten(own.geometry, offsets[i], own.mean)
        add(shift, weights[i], offsets[i])
    clear(mixing.root)
    for i in range(len(modes)):
        add(offsets[i], -1.0, shift)
        if weights[i] > 0.0:
            _absorb_mode(mixing, i)
    plus(own.geometry, mixing.mean, own.mean, shift)
    return OK
