"""Chooses the stages of each step, and gives them their arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from statlin import gaussian, rules
from statlin.backend import Address, Addresses, Indices
from statlin.backend.stages import Stage
from statlin.callables.map_functions import MapFunction
from statlin.engine.opening import new_ledger, twin_prediction, twin_update
from statlin.engine.report import Report
from statlin.engine.state import State
from statlin.engine.system import Part, Recipe, Scope, System
from statlin.gaussian import Parts
from statlin.kernels import maps
from statlin.kernels.basics import linalg
from statlin.kernels.diffuse import elimination, opening_steps
from statlin.kernels.kalman import dense, sqrt, steady, steps, update
from statlin.kernels.kalman import linearize as rule_stages
from statlin.kernels.kalman.driver import Plan
from statlin.kernels.kalman.steps import Belief, Prediction, Step, Update, Verdict
from statlin.kernels.maps import differences, ode
from statlin.kernels.maps.callbacks import Callbacks
from statlin.kernels.runs import simulate
from statlin.kernels.variants import adapt_noise, adapt_weights, iterate

Stages = list[Stage[Any] | Address]


def addresses(stages: Sequence[Stage[Any] | Address]) -> Addresses:
    return np.array([s if isinstance(s, int) else s.address for s in stages], dtype=np.int64)


def indices(values: Any) -> Indices:
    return np.array(values, dtype=np.int64)


def _is_affine(step: Step, part: Part) -> bool:
    """An integrator's steps and an angle's turn depend on where the map is evaluated."""
    return part.is_linear and not (isinstance(step.map, ode.Integrated) or len(step.map.angles))


class Planner:
    """Builds one plan. The opening plan of a diffuse start is always Taylor, in square roots."""

    def __init__(
        self, system: System, recipe: Recipe, state: State, callbacks: Callbacks, is_opening: bool
    ) -> None:
        self.system, self.recipe, self.state, self.callbacks = system, recipe, state, callbacks
        self.is_opening, self.is_root = is_opening, recipe.is_root or is_opening
        self.rule = rules.Taylor() if is_opening else recipe.rule
        self.total, self.precision = len(state.mean), linalg.RESIDUE
        spread, omega_scale = rules.network_settings(
            self.rule if rules.compiled(self.rule) else rules.Taylor()
        )
        self.given = maps.Given(u=state.u, dt=1.0, spread=spread, omega_scale=omega_scale)
        self.belief = self._belief(state.mean, state.spread, state.flat)
        self.has_networks = False
        self.reports: list[Report] = []
        self.overrides: list[Addresses] = []  # each sensor's `prepare` when a call gives R

    @property
    def can_settle(self) -> bool:
        """Whether the covariance follows from the times and gaps alone, always by one map."""
        recipe, parts = self.recipe, (self.system.dynamics, *self.system.sensors)
        plain = Recipe(recipe.rule, recipe.is_root, recipe.iterations, is_scaled=recipe.is_scaled)
        return recipe == plain and not self.is_opening and all(part.is_constant for part in parts)

    @property
    def settle(self) -> Address:
        """The stage that ends a diffuse start."""
        return opening_steps.settle.address if self.is_opening else 0

    def plan(self, guide: Belief | None) -> Plan:
        updates = [self._update(k, guide) for k in range(len(self.system.sensors))]
        prediction = self._prediction(guide)
        for step in (prediction, *updates):
            step.precision = self.precision
        if self.is_opening:
            self._add_ledger(prediction, updates)
        return Plan(belief=self.belief, given=self.given, prediction=prediction, updates=updates)

    def _add_ledger(self, prediction: Prediction, updates: list[Update]) -> None:
        """Have each step of a diffuse start taken by its ledger too."""
        recipe, system = self.recipe, self.system
        is_linear = all(part.is_linear for part in (system.dynamics, *system.sensors))
        # Waiting must change no result, and the opening plan knows only one rule.
        is_patient = is_linear or recipe.rule == rules.Taylor()
        ledger = new_ledger(self.state, self.belief, recipe.is_root, is_patient)
        ledger.precision, count = self.precision, len(self.state.flat)
        ledger.table = np.zeros((count, system.outputs + self.total + count))
        for step in (prediction, *updates):
            step.ledger = ledger
        if not isinstance(prediction, opening_steps.OpeningPrediction):
            return
        prediction.twin = twin_prediction(prediction)
        prediction.is_affine = _is_affine(prediction, system.dynamics)
        prediction.prepare = addresses([opening_steps.depart, *prediction.prepare.tolist()])
        prediction.propagate = addresses([*prediction.propagate.tolist(), opening_steps.predict])
        for k, step in enumerate(updates):
            assert isinstance(step, opening_steps.OpeningUpdate)
            step.twin = twin_update(step, k in recipe.outliers)
            step.is_affine = _is_affine(step, system.sensors[k])
            step.eliminate, step.perform = step.perform, opening_steps.update.address

    @property
    def _keeps_ledger(self) -> bool:
        """Not where nothing is learned, or where other stages rewrite the belief."""
        recipe = self.recipe
        is_idle = recipe.draws or recipe.only_compares or recipe.is_free
        is_rewritten = recipe.first_held or "weights" in recipe.adapt
        return self.is_opening and not (is_idle or is_rewritten)

    def _belief(self, mean: Any, spread: Any, flat: Any) -> Belief:
        angles, size = indices(self.system.angles), self.system.size
        return Belief(
            size=size, is_root=self.is_root, mean=mean, spread=spread, flat=flat, angles=angles
        )

    def _spare_belief(self) -> Belief:
        state = self.state
        return self._belief(*(np.zeros_like(a) for a in (state.mean, state.spread, state.flat)))

    def _checking(self, part: Part) -> Stages:
        return [steps.check_inputs] if part.needs or part.may_need else []

    def _start(self, step: Step, part: Part, at: Belief, scales: Any, adapts: bool) -> Scope:
        """Give a step its map and its noise."""
        size = self.system.size if self.given.spread or not rules.compiled(self.rule) else 0
        is_shared = not self.is_root and rules.compiled(self.rule)
        cov = at.spread[:size, :size] if is_shared else np.zeros((size, size))
        scope = Scope(self.given, self.callbacks, cov, draws=self.recipe.draws)
        step.belief, step.at, step.cov, step.scales = self.belief, at, cov, scales
        step.needs, step.may_need = indices(part.needs), part.may_need
        step.sensitivity, step.work = self.state.sensitivity, np.zeros(self.total + part.size)
        checking = self._checking(part)
        refreshing: Stages = []
        if callable(part.noise):
            step.noise_map = part.noise(scope)
            step.stated = linalg.covariance(step.noise_map.value.reshape(part.noise_size, -1))
            refreshing = [steps.evaluate_noise, steps.factorise_noise]
        else:
            step.stated = gaussian.factorised(part.noise_matrix)
        is_scaled = adapts or self.recipe.is_scaled
        step.scaled = (
            linalg.covariance(np.zeros_like(step.stated.cov)) if is_scaled else step.stated
        )
        scaling: Stages = [steps.rescale_noise] if is_scaled else []
        step.prepare = addresses(checking + refreshing + scaling)
        self.overrides.append(addresses([*checking, steps.factorise_noise, *scaling]))
        step.map, step.noise = part.build(scope, step.scaled)
        self.has_networks |= scope.has_networks
        self.precision = differences.ERROR if scope.wants_std else self.precision
        return scope

    def _rule(self, step: Step, part: Part, scope: Scope) -> tuple[Stages, Stages]:
        """The stages that linearize about `at`, and those that bring that to the belief."""
        rule = rules.FIRST_ORDER if part.is_linear else rules.compiled(self.rule)
        is_flow, is_elsewhere = step.noise is not step.scaled, step.at is not self.belief
        is_exact = not callable(part.noise) and not np.diagonal(step.stated.root).all()
        wants_H = (
            not (self.is_root and rule and rule.finds_UH)
            or is_elsewhere
            or "Q" in self.recipe.adapt
            or (is_exact and isinstance(step, Update))
        )
        stages: Stages = [rule_stages.describe] if scope.wants_std else []
        if rule is None:
            stages = [self._python_rule(step, part, scope, is_flow)]
        else:
            stages += [rule_stages.square_belief] if scope.wants_cov and self.is_root else []
            stages += rule.wire(step, wants_H=wants_H, is_flow=is_flow)
        if "UH" not in vars(step):
            step.UH = np.zeros((self.total, part.size))
        if self.recipe.draws and not is_flow and not maps.noise_columns(step.map):
            return [rule_stages.evaluate], []
        bringing: Stages = [steps.recentre] if is_elsewhere else []
        if wants_H:
            bringing.append(sqrt.project if self.is_root else dense.project)
        return stages, bringing

    def _python_rule(self, step: Step, part: Part, scope: Scope, is_flow: bool) -> Address:
        size, outputs, rule = self.system.size, part.size, self.rule
        value = step.value = np.zeros(outputs)
        H = step.H = np.zeros((outputs, size))
        omega = step.omega = np.zeros((outputs, outputs))
        function = MapFunction(part.label, step.map, self.callbacks, scope.cov)
        mean, spread, kind = step.at.mean[:size], step.at.spread[:size, :size], step.at.is_root

        def linearize() -> None:
            held: dict[str, Any] = {"sources" if kind else "cov": spread.copy()}
            at = gaussian.assemble(Parts(mean.copy(), **held))
            H[:], b, Omega = rules.apply(rule, function, at)
            value[:], omega[:] = H @ at.mean + b, gaussian.factorised(Omega).root.T
            if is_flow:
                function.jacobian(at.mean)  # which leaves the step's Q in place

        return self.callbacks.stage(linearize)

    def _sources(self, step: Step, more: int, width: int) -> None:
        if self.is_root:
            rows = len(step.value) + step.omega.shape[1] + self.total + more
            step.sources = np.zeros((rows, width))
        else:
            step.HP = np.zeros((len(step.value), self.total))

    def _prediction(self, guide: Belief | None) -> Prediction:
        step = opening_steps.OpeningPrediction() if self._keeps_ledger else Prediction()
        part, drift = self.system.dynamics, self.system.drift
        adapts = "Q" in self.recipe.adapt
        scope = self._start(
            step, part, guide or self.belief, self.state.scales[: part.noise_size], adapts
        )
        linearizing, bringing = self._rule(step, part, scope)
        step.linearize = addresses(linearizing + bringing)
        if self.can_settle:
            step.coast = addresses([*self._checking(part), *linearizing, steady.move_mean])
        step.drifting, step.drift = np.flatnonzero(drift), drift[drift > 0]
        step.joint = self.belief.spread
        self._sources(step, len(step.drift), self.total)
        stages: Stages = (
            [sqrt.stack_prediction, sqrt.triangularise] if self.is_root else [dense.propagate]
        )
        stages += [elimination.propagate] if self.is_opening else []
        stages += [adapt_noise.carry_sensitivity] if adapts else []
        step.propagate = addresses(stages)
        return step

    def _update(self, k: int, guide: Belief | None) -> Update:
        part, recipe, columns = self.system.sensors[k], self.recipe, self.system.columns(k)
        is_iterated = recipe.iterations > 1 and not part.is_linear and guide is None
        kind = iterate.Iterated if is_iterated else Update
        step = opening_steps.OpeningUpdate() if self._keeps_ledger else kind()
        at = self._spare_belief() if is_iterated else guide or self.belief
        scales = self.state.scales[self.system.dynamics.noise_size :][columns]
        scope = self._start(step, part, at, scales, "R" in recipe.adapt)
        linearizing, bringing = self._rule(step, part, scope)
        step.column = columns.start
        if is_iterated and isinstance(step, iterate.Iterated):
            self._iterate(step, linearizing)
            step.linearize = addresses(bringing)
        else:
            step.perform = update.update_once.address
            step.linearize = addresses(linearizing + bringing)
        if self.can_settle:
            moving: Stages = [update.subtract, update.whiten, update.shift_mean]
            step.coast = addresses([*self._checking(part), *linearizing, *moving])
        self._update_arrays(step, k)
        self._update_stages(step, k)
        return step

    def _iterate(self, step: iterate.Iterated, linearizing: Stages) -> None:
        step.perform, step.rule = iterate.update_iterated.address, addresses(linearizing)
        step.iterations, step.prediction = self.recipe.iterations, self._spare_belief()
        step.is_statistical = self.rule != rules.Taylor()
        step.metric = linalg.covariance(np.zeros_like(step.noise.cov))
        step.misfit = np.zeros_like(step.value)
        step.offset, step.offset_step = np.zeros((2, self.total))
        step.dual, step.dual_step = np.zeros((2, step.H.shape[1]))

    def _update_arrays(self, step: Update, k: int) -> None:
        outputs, state = len(step.value), self.state
        width, is_weighed = outputs + self.total, k in self.recipe.outliers
        report = Report(outputs, self.system.size, width, self.is_root, is_weighed, self.is_opening)
        self.reports.append(report)
        view = report.split(report.buffer)
        step.verdict = Verdict(view.verdict)
        step.residual, step.joint, step.plain = view.residual, view.joint, view.plain
        step.pivots, step.pivot_outputs, step.unbounded = (
            view.pivots,
            view.pivot_outputs,
            view.unbounded,
        )
        step.y, step.whitened, step.floor, step.solved = np.zeros((4, outputs))
        step.carried, step.before = np.zeros(width), np.zeros(self.system.size)
        step.flat_sources = np.zeros((len(state.flat), width))
        step.rejections, step.Q_information = state.rejections[k:], state.Q_information[k:]
        step.Q_scales = state.scales[: self.system.dynamics.noise_size]
        step.evidence, step.changed_at = state.evidence, state.changed_at
        step.reopening, step.first_held = self.system.reopening, self.recipe.first_held
        self._sources(step, self.total if is_weighed else 0, width)

    def _update_stages(self, step: Update, k: int) -> None:
        recipe, flat = self.recipe, [elimination] if self.is_opening else []
        if recipe.draws:
            step.compare = addresses([sqrt.stack_update, sqrt.triangularise])
            step.condition = addresses([simulate.draw_measurement])
            return
        rooted: Stages = [sqrt.stack_update, *(f.resolve for f in flat), sqrt.triangularise]
        comparing = rooted if self.is_root else [dense.compare]
        comparing = [update.subtract, update.find_floor, *comparing]
        if recipe.only_compares:
            step.compare = addresses(comparing)
            return
        step.compare = addresses([*comparing, update.whiten])
        conditioning = sqrt.condition if self.is_root else dense.condition
        is_blind = step.at is self.belief and not self.system.sensors[k].is_linear
        closing = [f.condition for f in flat]
        if is_blind and isinstance(step, opening_steps.OpeningUpdate):
            step.check_start = elimination.check_start.address
        elif is_blind and self.is_opening:
            closing.append(elimination.check_start)
        holding: Stages = [adapt_weights.hold] if recipe.first_held else []
        step.condition = addresses([conditioning, *holding, update.shift_mean, *closing])
        adapting = {
            "Q": adapt_noise.adapt_Q,
            "R": adapt_noise.adapt_R,
            "weights": adapt_weights.watch,
        }
        step.adapt = addresses([adapting[name] for name in recipe.adapt])
        if k in recipe.outliers:
            step.weigh, step.thresholds = (
                recipe.outliers[k].stage.address,
                recipe.outliers[k].thresholds,
            )
