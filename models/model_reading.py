"""From the arguments of `StateSpace` to its `ModelSpec`."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from statlin import gaussian
from statlin.gaussian import Gaussian
from statlin.models import bounds as bounding
from statlin.models import given_networks, naming, stationary
from statlin.models.component_specs import ComponentSpec
from statlin.models.components import Continuous, Discrete, Sensor, with_spec
from statlin.models.model_spec import ModelSpec, part_labels
from statlin.support import checks
from statlin.support.facade import inside


def read_model(
    dynamics: Discrete | Continuous,
    sensors: Sensor | Mapping[str, Sensor],
    prior: object,
    states: object,
    inputs: object,
    params: object,
    angles: object,
    bounds: object = None,
) -> ModelSpec:
    """From the arguments of `StateSpace`, which it checks against each other."""
    checks.check_type("dynamics", dynamics, Discrete, Continuous)
    is_stationary = stationary.is_asked(prior)
    if is_stationary:  # which only the finished dynamics can tell
        prior = Gaussian(np.zeros(stationary.state_count(dynamics)), 1.0)
    prior = gaussian.as_belief("prior", prior)
    size = len(prior.mean)
    names = naming.resolve_names(inside(dynamics).function, size, states, inputs, params)
    names = names._replace(rotations=inside(dynamics).function.rotation_places)
    named = naming.as_sensors(sensors)
    is_lone = isinstance(sensors, Sensor)

    is_unnamed = gaussian.are_made_up(names.states)
    given = [inside(dynamics), *map(inside, named.values())]
    labels = _labels(given, prior, names.states) if is_unnamed else ()
    order = labels or names.states
    specs = [
        spec.in_order(order, names.inputs, is_unnamed) if spec.has_labels else spec
        for spec in given
    ]
    prior = gaussian.with_names("prior", prior, order, is_unnamed)
    checks.warn_of_values("angles", angles)
    wrapping = checks.as_indices("angles", checks.as_items(angles), names.states)

    turning = [first + axis for first in names.rotations for axis in range(3)]

    functions = []
    for spec, label in zip(specs, part_labels(named, is_lone), strict=True):
        function = spec.function.spec_for(label, names)
        spec.symbols.check(label, function, names)
        function.check(label, spec.symbols.beside(names))
        given_networks.check_places(label, spec, function)
        if spec.is_continuous:
            spec.symbols.check_rate(function)
        functions.append(function)
    networks = given_networks.terms(specs, functions, ("dynamics", *named))
    model = ModelSpec(
        dynamics=with_spec(dynamics, specs[0]),
        sensors={name: with_spec(named[name], specs[k]) for k, name in enumerate(named, 1)},
        is_lone=is_lone,
        names=names,
        angles=wrapping,
        functions=tuple(functions),
        unknowns=given_networks.as_unknowns(prior, networks, names),
        labels=labels,
        bounds=bounding.read(bounds, names, [names.states[k] for k in (*wrapping, *turning)]),
    )
    if is_stationary:
        model = _with_stationary_prior(model)
    model.check_within("prior", model.prior)
    model.check_parts()
    return model


def _with_stationary_prior(model: ModelSpec) -> ModelSpec:
    unbounded = dataclasses.replace(model, bounds={})
    prior = stationary.prior_of(unbounded.describe(0), model.components[0].dt)
    unknowns = model.unknowns._replace(learned=model.unknowns.learned._replace(belief=prior))
    return dataclasses.replace(model, unknowns=unknowns, is_stationary=True)


def _labels(
    components: Sequence[ComponentSpec], prior: Gaussian, states: tuple[str, ...]
) -> tuple[str, ...]:
    """The first names that any labelled array gives the states, if they are not the states'."""
    given = [*(component.state_labels() for component in components), gaussian.names_of(prior)]
    first = next(filter(None, given), ())
    return () if set(first) == set(states) else first
