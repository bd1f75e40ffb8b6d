"""Fits a stream's kept rows as `learn` would, and finds the belief from which it carries on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from statlin import gaussian
from statlin.engine.protocols import Checkpoint
from statlin.estimators.dual.tempering import TrainingRecord, unknowns_in
from statlin.estimators.learning import outcome
from statlin.estimators.learning.choice import Choice, choose
from statlin.estimators.learning.fitting import Fit
from statlin.estimators.learning.problem import Problem, measured_rows, with_finite_start
from statlin.estimators.learning.stream_setup import Fitted, FittedSetup
from statlin.gaussian import Contents, Gaussian
from statlin.models.augment import JointModel, without_open_functions
from statlin.models.state_space import StateSpace
from statlin.models.terms import BNNTerm, FunctionTerm
from statlin.support.facade import around, inside
from statlin.support.hints import Progress

SEED = 0  # the same rows must give the same fit
CONVINCING = 500  # measured rows


def refit(setup: FittedSetup, records: Sequence[TrainingRecord]) -> tuple[FittedSetup, Checkpoint]:
    """A new setup, and its state at the end of the last record."""
    choice = fit_records(setup, records, lambda _: None)
    new = setup_after(setup, choice)
    if setup.may_change:
        return new, _replayed(new, choice.fit.problem.records, records)
    belief = belief_after(choice.fit, new)
    layout = new.layout(belief)
    return new, Checkpoint(layout, layout.fresh(belief))


def fit_records(
    setup: FittedSetup, records: Sequence[TrainingRecord], progress: Progress
) -> Choice:
    model, stated = taken_apart(setup.open_model)
    finite = tuple(with_finite_start(model, record) for record in records)
    functions = inside(setup.open_model).open_functions
    problem = Problem(model, stated, functions, finite, ("Q", "R"), setup.options.outliers)
    return choose(problem, SEED, progress)


def taken_apart(joint: JointModel) -> tuple[StateSpace, dict[Any, Any]]:
    """An open model's physics, and the unknowns with a stated prior, as `augment` takes them."""
    joint = without_open_functions(joint)
    old = inside(joint).unknowns
    learned = old.learned
    keys = [term.names for term in learned.terms if isinstance(term, FunctionTerm)]
    if learned.constants:
        keys.insert(0, learned.constants)
    priors = joint.posterior(joint.prior)
    networks = learned.only(lambda unknown: isinstance(unknown, BNNTerm)).without_start()
    plain = old._replace(
        learned=learned.only(lambda _: False),
        frozen=old.frozen.plus(networks) if networks.unknowns else old.frozen,
        rules={**old.rules, **{t: t.rule for t in networks.terms if isinstance(t, BNNTerm)}},
    )
    model = around(StateSpace, inside(joint).with_unknowns(plain, is_augmented=False))
    return model, {key: priors[key] for key in keys}


def setup_after(setup: FittedSetup, choice: Choice, warns: bool = False) -> FittedSetup:
    """In a model that is wrong elsewhere too, a filter would let the weights soak that up.

    So there they learn only in fits, which are validated. The same holds where many rows have
    shown nothing to learn.
    """
    fit = choice.fit
    measured = measured_rows(fit.problem.y)
    is_idle = not (choice.keeps_functions or choice.keeps_stated) and measured >= CONVINCING
    fitted = Fitted(
        functions=fit.problem.functions,
        layers=tuple(outcome.finished_layers(fit, warns=warns)),
        variances=tuple(fit.prior.variances[place] for place in fit.held.places),
        scales=fit.scales,
        rule=outcome.rule_of(fit),
        is_held=(is_idle or not choice.is_sound) and not setup.may_change,
    )
    return setup.with_fitted(fitted)


def belief_after(fit: Fit, setup: FittedSetup) -> Gaussian:
    """The states given the unknowns, which the last pass holds, and the unknowns' own doubt."""
    held = fit.held
    run = fit.run
    root = fit.weights.root
    order = held.order_in(setup.model)
    mean = np.append(run.final.mean, held.values(run.w)[order])
    given = np.pad(gaussian.upper_root(run.final), ((0, 0), (0, len(order))))
    shared = np.vstack([run.X @ root, held.spread_of(root)[order]]).T
    return gaussian.assemble(Contents(mean, sources=np.vstack([given, shared])))


def _replayed(
    setup: FittedSetup, finite: Sequence[TrainingRecord], records: Sequence[TrainingRecord]
) -> Checkpoint:
    """A fit takes the plant as constant, so the weights come from filtering the rows again."""
    unknowns = unknowns_in(setup.model.prior, setup)
    drift = setup.system.drift[-len(unknowns.mean) :]
    then = records[0].rows.time[0]
    for fitted, record in zip(finite, records, strict=True):
        gone = np.diag(np.sqrt(drift * (record.rows.time[0] - then)))
        sources = np.vstack([gaussian.upper_root(unknowns), gone])
        unknowns = gaussian.assemble(
            Contents(unknowns.mean, sources=sources, flat=inside(unknowns).flat)
        )
        final = setup.run(record.rows, fitted.with_unknowns(unknowns)).final
        unknowns = unknowns_in(final.belief, setup)
        then = record.rows.time[-1]
    return final
