static int predict_once(prefix_t *f, real t, real dt)
{
    real value[MOVING];
    real slope[MOVING * STEP_COLUMNS];
    real noise[TRIANGLE(MOVING)];
    const line part = {MOVING, STEP_WIDTH, STEP_COLUMNS, value, slope, noise};

    const int status = dynamics_linearize(context_of(f, t, dt), f->mean, &part);
    if (status) return status;
    propagate(f->root, &part);
    copy(f->mean, value, MOVING);
#if HAS_LAST_STEP
    f->last_dt = dt;
#endif
#if HAS_DRIFT
    add_variances(f->root, drift_rates, dt);
#endif
#if HAS_BOUNDS
    if (!isfinite(dot(value, value, MOVING))) return PREFIX_NOT_FINITE;
    clip(f->mean, state_bounds, BOUNDED);
#endif
    return finish_step(f);
}

/* Predict across a gap. */
static int cross_gap(prefix_t *f, real gap)
{
#if HAS_TIME
    const real start = (real)f->t;
    f->t += (double)gap;
#else
    const real start = 0.0;
#endif
#if HAS_EVEN_STEPS
    if (f->usual_gap == 0.0) f->usual_gap = gap;
    if (!(gap < UNEVEN * f->usual_gap && f->usual_gap < UNEVEN * gap)) return PREFIX_BAD_TIME;
#endif
#if HAS_PERIOD
    if (gap > MOST_STEPS * PERIOD) return PREFIX_BAD_TIME;
    const long steps = (long)(gap / PERIOD + 0.5);
    if (fabs(gap / PERIOD - (real)steps) > (steps ? STEP_SLACK : 1e-6)) return PREFIX_BAD_TIME;
    for (long k = 0; k < steps; k++) {
        const int status = predict_once(f, start + (real)k * PERIOD, PERIOD);
        if (status) return status;
    }
    return PREFIX_OK;
#else
    return predict_once(f, start, gap);
#endif
}

static void hold_inputs(prefix_t *f, const real *u)
{
#if HAS_INPUTS
    if (u) copy(f->u, u, PREFIX_INPUTS);
#else
    (void)f;
    (void)u;
#endif
}

void prefix_init(prefix_t *f)
{
    copy(f->mean, first_point, SIZE);
    copy(f->root, first_root, TRIANGLE(SIZE));
    fill(f->nis, NAN, PREFIX_SENSORS);
    fill(f->weight, NAN, PREFIX_SENSORS);
#if HAS_INPUTS
    copy(f->u, first_inputs, PREFIX_INPUTS);
#endif
#if HAS_EVEN_STEPS
    f->usual_gap = FIRST_GAP;
#endif
#if HAS_WATCH
    copy(f->evidence, first_evidence, 2 * PREFIX_OUTPUTS);
    f->changes = 0;
#endif
#if HAS_LAST_STEP
    f->last_dt = FIRST_LAST_DT;
#endif
#if HAS_TIME
    f->t = FIRST_TIME;
#endif
}

int prefix_predict(prefix_t *f, real dt, const real *u)
{
    if (!(dt >= 0.0 && isfinite(dt))) return PREFIX_BAD_TIME;
    prefix_t next = *f;
    hold_inputs(&next, u);
    const int status = dt > 0.0 ? cross_gap(&next, dt) : (int)PREFIX_OK;
    if (!status) *f = next;
    return status;
}

int prefix_update(prefix_t *f, const real *y, const real *u)
{
    if (!y) return PREFIX_BAD_READING;
    prefix_t next = *f;
    hold_inputs(&next, u);
    fill(next.nis, NAN, PREFIX_SENSORS);
    fill(next.weight, NAN, PREFIX_SENSORS);
    const int status = take_sensors(&next, y);
    if (!status) *f = next;
    return status;
}

void prefix_mean(const prefix_t *f, real *out)
{
    copy(out, f->mean, SIZE);
}

void prefix_cov(const prefix_t *f, real *out)
{
    for (int i = 0; i < SIZE; i++) {
        for (int j = 0; j <= i; j++) {
            out[i * SIZE + j] = covariance(f->root, SIZE, i, j);
            out[j * SIZE + i] = out[i * SIZE + j];
        }
    }
}
