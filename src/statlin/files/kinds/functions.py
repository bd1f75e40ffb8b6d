"""Unknown functions: the term that a model holds, and a belief about one."""

from statlin import gaussian, rules
from statlin.files import limits
from statlin.files.kinds.expressions import is_expression
from statlin.files.objects import Fields, Loaded, refuse_unknown, register, shaped
from statlin.kernels.basics.bounds import Bounds
from statlin.models.bounds import from_saved as bounds_from_saved
from statlin.models.data_region import DataRegion
from statlin.models.fixed_layer import FixedLayer
from statlin.models.functions import Formulas
from statlin.models.networks.architecture import as_activation
from statlin.models.open_functions import refuse_unlearned
from statlin.models.terms import FunctionNetwork, FunctionTerm, OneHiddenLayer
from statlin.models.unknown_function import FunctionBelief, FunctionPosterior, as_scales
from statlin.support import checks
from statlin.support.checks import Array
from statlin.support.facade import around, inside

LAYER_FIELDS = ("centre", "reach", "A", "c", "unseen", "landmarks", "radius", "warns", "trend")


def read_term(
    names: tuple[str, ...],
    room: int,
    scaled_arguments: Loaded,
    input_scale: Loaded,
    scale: Loaded,
    hidden: Loaded = None,
    activation: Loaded = None,
    fixed_layer: Fields | None = None,
    symbols: Loaded = (),
) -> FunctionTerm:
    """`room` is the size of the belief that holds its weights."""
    label = f"the function {checks.listed(names)}"
    arguments = tuple(scaled_arguments)
    inputs = len(arguments)
    if not arguments or not all(map(is_expression, arguments)):
        raise ValueError(f"the arguments of {label} must be expressions")
    network: FunctionNetwork
    if fixed_layer is None:
        hidden = checks.as_count("hidden", hidden)
        if hidden * (inputs + len(names)) > room:
            raise ValueError(f"{label} has more weights than its belief")
        curve = as_activation("activation", activation)
        if isinstance(curve, Formulas):
            curve = Formulas.from_normal_form("activation", [activation])
        network = OneHiddenLayer(inputs, hidden, len(names), curve)
    elif hidden is None and activation is None:
        network = read_layer(fixed_layer, inputs, len(names))
    else:
        raise ValueError(f"{label} has both a fixed layer and one that learns")
    return FunctionTerm.from_saved(
        names,
        network,
        arguments,
        as_scales("input_scale", shaped("input_scale", input_scale, inputs), inputs),
        as_scales("scale", scale, len(names)),
        symbols,
    )


def read_layer(fields: Fields, inputs: int, outputs: int) -> FixedLayer:
    def finite(name: str, *shape: int | None) -> Array:
        return checks.as_array(name, shaped(name, fields[name], *shape))

    refuse_unknown("fixed layer", fields, LAYER_FIELDS)
    limits.check("the number of a fixed layer's arguments", inputs, limits.ARGUMENTS)
    checks.check_type("warns", fields["warns"], bool)
    c = finite("c", None)
    landmarks = finite("landmarks", None, inputs)
    checks.as_count("the number of landmarks", len(landmarks))
    return FixedLayer(
        centre=finite("centre", inputs),
        reach=as_scales("reach", finite("reach", inputs), inputs),
        A=finite("A", len(c), inputs),
        c=c,
        unseen=checks.as_covariance("unseen", finite("unseen", outputs)),
        region=DataRegion(landmarks, checks.as_number("radius", fields["radius"], above=0)),
        warns=fields["warns"],
        trend=finite("trend", outputs, 1 + inputs) if "trend" in fields else None,
    )


def _write_belief(belief: FunctionBelief) -> Fields:
    refuse_unlearned(inside(belief), "save")
    return inside(belief).saved_fields()


def _read_belief(
    names: Loaded,
    function: Fields,
    weights: Loaded,
    rule: Loaded,
    nominal: Loaded,
    outputs: Loaded,
    bounds: Loaded = (),
) -> FunctionBelief:
    names = checks.as_names("names", names)
    room = len(gaussian.as_belief("weights", weights).mean)
    term = read_term(names, room, **function)
    chosen = tuple(checks.as_count("each output", output, least=0) for output in outputs)
    if not chosen or max(chosen) >= len(names):
        raise ValueError(f"outputs must choose among the function's {len(names)}")
    posterior = FunctionPosterior(
        term=term,
        weights=gaussian.as_belief("weights", weights, term.network.weights),
        rule=rules.as_rule(rule),
        nominal=checks.as_array("nominal", shaped("nominal", nominal, len(names))),
        outputs=chosen,
        bounds=Bounds.among(names, bounds_from_saved(bounds)),
    )
    return around(FunctionBelief, posterior)


register("FunctionBelief", FunctionBelief, _write_belief, _read_belief)
