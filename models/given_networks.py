"""Finds the BNNs in a model's dynamics and sensors. Their uncertain weights start out frozen."""

from collections.abc import Sequence

from statlin.gaussian import Gaussian
from statlin.models import network_calls
from statlin.models.component_specs import ComponentSpec
from statlin.models.functions import FunctionSpec
from statlin.models.names import ModelNames
from statlin.models.terms import BNNTerm
from statlin.models.unknowns import Group, Unknowns


def check_places(label: str, component: ComponentSpec, function: FunctionSpec) -> None:
    """Refuse a network where the kernels cannot evaluate it. Messages call the part `label`."""
    for noise in (component.noise.function, component.symbols.function):
        network_calls.refuse_in(f"the noise of {label}", noise)
    for call in network_calls.calls_in(function):
        if noisy := sorted(call.arguments.symbols.intersection(component.symbols.names)):
            raise ValueError(
                f"the noise symbol {noisy[0]!r} cannot be in an argument of the network "
                f"{call.name!r}; put it outside the network, or make it a state"
            )


def terms(
    components: Sequence[ComponentSpec], functions: Sequence[FunctionSpec], parts: Sequence[str]
) -> list[BNNTerm]:
    """One for each network, however often it is called. `parts` has the parts' names."""
    found: list[BNNTerm] = []
    for k, (component, function) in enumerate(zip(components, functions, strict=True)):
        if (bnn := component.function.bnn) is not None:
            found.append(BNNTerm.of(bnn, parts[k], k))
        for call in network_calls.calls_in(function):
            term = BNNTerm.of(call.bnn, call.name)
            if not any(map(term.stands_for, found)):
                found.append(term)
    return found


def as_unknowns(prior: Gaussian, networks: Sequence[BNNTerm], names: ModelNames) -> Unknowns:
    """The unknowns of a new model."""
    uncertain = [term for term in networks if term.network.weights]
    taken = [term.names[0] for term in uncertain]
    for term in uncertain:
        (name,) = term.names
        if term.part is None and (taken.count(name) > 1 or name in names.params):
            other = "a parameter" if name in names.params else "another network"
            raise ValueError(
                f"the name {name!r} of a network with uncertain weights is also that of {other}; "
                "give it its own, as in bnn(x, name=...)"
            )
    frozen = Group().plus(*(Group((term,), term.prior) for term in uncertain))
    return Unknowns(Group((), prior, len(prior.mean)), {}, frozen, {t: t.rule for t in uncertain})
