"""Builds the map that sets the noise symbols of a physics, and finds the noise that they add."""

import numpy as np

from statlin.engine.plan import indices
from statlin.engine.system import Scope, Symbols
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.basics.linalg import Covariance
from statlin.kernels.maps import noisy
from statlin.models.building import confining
from statlin.models.building.description import PartDescription


def around(inner: maps.Map, part: PartDescription, scope: Scope, stated: Covariance) -> Symbols:
    """From `inner`, whose last variables are the symbols, a map of the others alone."""
    symbols = part.noise.symbols
    assert symbols is not None
    size = len(inner.value)
    count = len(symbols.names)
    width = len(inner.x) - count
    is_flow = part.flow is not None
    drawn = symbols.names if scope.draws else symbols.drawn
    if is_flow or scope.rng is None:
        drawn = ()
    added = size if len(drawn) < count else 0  # the size of the noise that the others add
    names = part.physics_names
    variances = symbols.variances.build("noise", names, count, scope)
    physics = noisy.Noisy(
        evaluate=noisy.evaluate.address,
        expand=noisy.expand.address,
        given=scope.given,
        x=inner.x[:width],
        std=inner.std[:width],
        value=inner.value,
        slope=inner.slope[:, :width],
        geometry=inner.geometry,
        inner=inner,
        n=inner.x[width:],
        G=inner.slope[:, width:],
        variances=confining.around(variances, symbols.variances, names, scope, names.variables),
        factors=np.ones(count),
        stds=np.zeros(count),
        stated=stated,
        scales=scope.scales[:added],
        effects=np.zeros((added, count)),
        whole=linalg.covariance(np.zeros((added, added))),
        needs_root=not is_flow,
    )
    if drawn and scope.rng is not None:
        physics.drawn = indices(map(symbols.names.index, drawn))
        physics.rng = scope.rng
    shares = np.zeros((count, size))
    for row, outputs in zip(shares, symbols.outputs, strict=True):
        row[list(outputs)] = 1 / len(outputs)
    noise = physics.whole if added else stated
    return Symbols(physics, noise, shares, is_first_order=is_flow or symbols.is_additive)
