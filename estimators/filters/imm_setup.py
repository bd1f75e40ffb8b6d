"""What stands behind an IMM: its setup, and the estimator that hands state to and from filters."""

from typing import Self, cast

from statlin import gaussian
from statlin.engine.imm_engine import ImmEngine
from statlin.engine.imm_state import ImmLayout, with_weights
from statlin.engine.state import KalmanLayout
from statlin.estimators.filters.imm_model import Modes, ModeSet
from statlin.estimators.filters.kalman import KalmanEstimator
from statlin.estimators.running.estimator import Estimator
from statlin.estimators.running.setup import PLAIN, FilterSetup, Variant
from statlin.gaussian import Gaussian
from statlin.support.checks import Array


class ImmSetup(FilterSetup[Modes, ImmEngine]):
    """The modes' own setups, and the chances of switching among them."""

    def __init__(self, modes: ModeSet, transition: Array) -> None:
        super().__init__(Modes(modes))
        self.modes = modes
        self.transition = transition

    def layout(self, belief: Gaussian) -> ImmLayout:
        """Each mode takes its own states from the belief, and any weights from its prior."""
        priors = [setup.model.prior for setup in self.modes.setups]
        if belief is self.modes.prior:  # it only sums those up
            return self.modes.starting_from(priors)
        beliefs = [
            with_weights(gaussian.marginal(belief, places), len(places), prior)
            for prior, places in zip(priors, self.modes.places, strict=True)
        ]
        return self.modes.starting_from(beliefs)

    def with_prior(self, prior: Gaussian) -> Self:
        """Each mode takes its own states, and keeps its prior for what this one leaves out."""
        covers_constants = len(prior.mean) == len(self.modes.states)
        setups = []
        for setup, places in zip(self.modes.setups, self.modes.places, strict=True):
            plain = len(setup.facts.names.states)
            if covers_constants and len(places) > plain:
                named = gaussian.marginal(prior, places)
                own = with_weights(named, len(places), setup.model.prior)
            else:
                own = gaussian.marginal(prior, places[:plain])
            setups.append(setup.with_prior(own))
        return type(self)(ModeSet(setups, self.modes.probabilities), self.transition)

    def build(self, flat: tuple[int, ...], variant: Variant = PLAIN) -> ImmEngine:
        if variant.purpose == "compare":
            variant = variant._replace(iterations=1)
        pairs = zip(self.modes.setups, flat, strict=True)
        engines = [setup.build(own, variant) for setup, own in pairs]
        layout = self.modes.layout([engine.layout for engine in engines])
        recipe = variant.applied_to(self.recipe)
        return ImmEngine(self.system, recipe, layout, engines, self.transition)

    def saved_fields(self) -> dict[str, object]:
        return {"transition": self.transition, "probabilities": self.modes.probabilities}

    def restore(self, *, transition: Array, probabilities: Array) -> None:
        """Take the saved values as they are. Scaling them to a sum of 1 could change a last bit."""
        self.transition[:] = transition
        self.modes.probabilities[:] = probabilities
        self.forget_starts()


class ImmEstimator(Estimator[ImmSetup]):
    """Starts where the given filters stand, and leaves them as they are."""

    def __init__(
        self, given: list[KalmanEstimator], transition: Array, probabilities: Array
    ) -> None:
        setup = ImmSetup(ModeSet([each.setup for each in given], probabilities), transition)
        if len({(repr(each.t0), each.first_origin) for each in given}) > 1:  # repr, for NaN
            raise ValueError("filters must all have the same t0")
        super().__init__(setup, max_delay=max(each.max_delay for each in given))
        first = given[0]
        self.t0 = first.t0
        self.first_origin = first.first_origin
        self.origin = first.origin
        self.templates = [each.fresh() for each in given]
        if any(each.has_stream for each in given):
            self._start_from(given)

    def with_prior(self, prior: Gaussian) -> Self:
        other = super().with_prior(prior)
        pairs = zip(self.templates, other.setup.modes.setups, strict=True)
        other.templates = [template.with_setup(setup) for template, setup in pairs]
        return other

    @property
    def layout(self) -> ImmLayout:
        return cast(ImmLayout, self.stream.layout)

    @property
    def probabilities(self) -> Array:
        return self.layout.split(self.stream.snapshot).probabilities

    @property
    def changed_at(self) -> float | None:
        times = [each.changed_at for each in self.modes()]
        return max((t for t in times if t is not None), default=None)

    def modes(self) -> list[KalmanEstimator]:
        """Copies of the modes' filters as they now stand."""
        return [self._mode(j) for j in range(len(self.templates))]

    def _mode(self, j: int) -> KalmanEstimator:
        ours = self.stream
        layout = self.layout.layouts[j]
        snapshot = self.layout.modes(ours.snapshot)[j].copy()
        mode = self.templates[j].fresh()

        # A mode's own clock and inputs are only brought up to date when it next runs.
        now = self.layout.clock(ours.snapshot)
        clock = layout.clock(snapshot)
        clock.t = now.t
        clock.row = now.row
        clock.is_measured = now.is_measured
        layout.split(snapshot).u[:] = self.layout.split(ours.snapshot).u[self._inputs_of(mode)]

        theirs = mode.stream
        mode.origin = self.origin
        theirs.layout = layout
        theirs.snapshot = snapshot
        theirs.t = ours.t
        theirs.slack = ours.slack
        if theirs.counter:
            theirs.marks = ours.marks
        return mode

    def _inputs_of(self, mode: KalmanEstimator) -> list[int]:
        """Where a mode's inputs are among all the modes'."""
        return [self.model.inputs.index(name) for name in mode.model.inputs]

    def _start_from(self, given: list[KalmanEstimator]) -> None:
        """Take over the states, the clock and the held inputs of filters that may have moved."""
        times = [each.public().t for each in given]
        if len(set(times)) > 1 or len({each.origin for each in given}) > 1:
            raise ValueError(f"filters must all stand at the same time, got {times}")
        ours = self.stream
        sources = [each.stream for each in given]
        layout = self.setup.modes.layout([cast(KalmanLayout, each.layout) for each in sources])
        snapshot = layout.joined([each.snapshot for each in sources])

        # Only a filter whose matrices vary by row keeps count of the rows as a record does.
        leader = next((each for each in sources if each.counter), sources[0])
        state = layout.split(snapshot)
        state.clock[:] = leader.layout.split(leader.snapshot).clock
        layout.clock(snapshot).is_diffuse = 0
        for mode, source in zip(given, sources, strict=True):
            state.u[self._inputs_of(mode)] = source.layout.split(source.snapshot).u

        ours.layout = layout
        ours.snapshot = snapshot
        ours.t = leader.t
        ours.slack = leader.slack
        ours.marks = leader.marks
