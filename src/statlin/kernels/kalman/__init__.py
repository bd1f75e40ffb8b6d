"""One Kalman step, and the driver that takes it over rows. Read `reference` first.

For each row, `driver.drive` predicts and then updates with each sensor. A step runs these lists of
stages, in this order. `forms` states them in code, and `Planner.describe` prints those of a filter.

                 dense form                   square-root form
    prepare      steps.check_inputs, evaluate_noise, factorise_noise, rescale_noise, as needed
    linearize    the rule's: linearize.expand, or linear.run_rule for `sigma_points`
    project      dense.project: H P           sqrt.project: U Hᵀ

  and then a prediction:
    propagate    dense.propagate              sqrt.stack_prediction, sqrt.triangularise

  or an update:
    compare      update.subtract, update.find_floor, and then, for [S½, W],
                 dense.compare                sqrt.stack_update, sqrt.triangularise
                 update.whiten: e = S½⁻ᵀ residual
    weigh        an outlier rule, if any
    condition    dense.condition: P − Wᵀ W    sqrt.condition
                 update.shift_mean: mean + Wᵀ e

  and last:
    after        tasks, such as adapting the noise

No stage forms the gain K = (S½⁻¹ W)ᵀ, since K·residual is Wᵀ e.
"""
