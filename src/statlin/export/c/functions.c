/* What a function may depend on beside its variables. */
typedef struct {
    const real *root; /* U, of the belief */
    const real *cov;  /* as much of U'U as the networks need, */
    int cov_size;     /* which is this many leading entries */
    const real *u;
    real t;
    real dt;
} context;

/* It writes its value, and its slope with a row for each output. */
typedef void (*formula)(const context *c, const real *v, real *value, real *slope);

typedef struct {
    int entry;
    real low;
    real high;
} bound;

static real squared(real x)
{
    return x * x;
}

static real cubed(real x)
{
    return x * x * x;
}

/* These four keep a NaN. */
static real maximum(real a, real b)
{
    return a > b || isnan(a) ? a : b;
}

static real minimum(real a, real b)
{
    return a < b || isnan(a) ? a : b;
}

static real jump(real x, real below, real at)
{
    return x > 0.0 ? 1.0 : x < 0.0 ? below : x == 0.0 ? at : x;
}

static real within(real x, real low, real high)
{
    return x < low ? low : x > high ? high : x;
}

/* The remainder that has the sign of y. */
static real modulo(real x, real y)
{
    const real rest = fmod(x, y);
    return rest != 0.0 && (rest < 0.0) != (y < 0.0) ? rest + y : rest;
}

/* How many of the knots are at most x. */
static int count_knots(const real *knots, int n, real x)
{
    int low = 0;
    while (low < n) {
        const int middle = (low + n) / 2;
        if (x < knots[middle]) {
            n = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

static void clip(real *x, const bound *box, int count)
{
    for (int i = 0; i < count; i++) {
        x[box[i].entry] = within(x[box[i].entry], box[i].low, box[i].high);
    }
}

/* Output i's slope in variable j, from either side: the mean of the slopes, or the chord's. */
static real slope_across(formula f, const context *c, const real *v, int n, int i, int j, real h,
                         int is_chord)
{
    real at[MOST_VARIABLES] = {0};
    real value[MOST_FORMULAS];
    real slope[MOST_SLOPES];
    real total = 0.0;

    copy(at, v, n);
    for (int side = -1; side <= 1; side += 2) {
        at[j] = v[j] + (real)side * h;
        f(c, at, value, slope);
        total += is_chord ? (real)side * value[i] / h : slope[i * n + j];
    }
    return total / 2.0;
}

/* f of n variables, with m outputs. The chain rule can meet 0 times infinity where f is smooth, as
 * for v sqrt(v v + w w) at rest. Such a slope is taken from close by, if it has a limit there. */
static void expand(formula f, const context *c, const real *v, int n, int m, real *value,
                   real *slope)
{
    f(c, v, value, slope);
    for (int k = 0; k < m * n; k++) {
        const int i = k / n;
        const int j = k % n;
        if (isfinite(slope[k]) || !isfinite(value[i])) continue;
        for (int is_chord = 0; is_chord < 2 && !isfinite(slope[k]); is_chord++) {
            const real size = larger(fabs(v[j]), is_chord ? 1.0 : NUDGE_AT_ZERO);
            const real h = (is_chord ? CHORD : NUDGE) * size;
            const real rounding = is_chord ? NUDGE * fabs(value[i]) / h : 0.0;
            const real close = slope_across(f, c, v, n, i, j, h, is_chord);
            const real wide = slope_across(f, c, v, n, i, j, 4.0 * h, is_chord);
            const real doubt = fabs(close - wide) + rounding;
            if (isfinite(doubt) && doubt <= 1e-2 * fabs(close) + 10.0 * MISMATCH) slope[k] = close;
        }
    }
}

/* Move each entry of v that touches a bound this many deviations inside. */
static void step_inside(real *at, const real *v, const bound *box, const real *std, int count,
                        real depth)
{
    for (int i = 0; i < count; i++) {
        const int j = box[i].entry;
        const real width = box[i].high - box[i].low;
        const real unit = smaller(larger(std[i], 1e-6 * smaller(width, 1.0)), width);
        if (v[j] <= box[i].low) {
            at[j] = box[i].low + larger(depth * unit, NUDGE * fabs(box[i].low));
        } else if (v[j] >= box[i].high) {
            at[j] = box[i].high - larger(depth * unit, NUDGE * fabs(box[i].high));
        }
    }
    clip(at, box, count);
}

/* The same for an f that is called only within bounds. On a bound its slope is the limit from
 * inside, or where that is infinite, as for sqrt(x), the slope across the belief. */
static void expand_within(formula f, const context *c, const real *v, int n, int m, real *value,
                          real *slope, const bound *box, const real *std, int count)
{
    real at[MOST_VARIABLES] = {0};
    real midway[MOST_SLOPES];
    int touches = 0;
    int is_steep = 0;

    for (int i = 0; i < count; i++) {
        touches |= v[box[i].entry] <= box[i].low || v[box[i].entry] >= box[i].high;
    }
    if (!touches) {
        expand(f, c, v, n, m, value, slope);
        return;
    }
    copy(at, v, n);
    step_inside(at, v, box, std, count, 1e-3);
    expand(f, c, at, n, m, value, midway);
    step_inside(at, v, box, std, count, 1e-9);
    expand(f, c, at, n, m, value, slope);
    for (int k = 0; k < m; k++) {
        for (int i = 0; i < count; i++) {
            const int place = k * n + box[i].entry;
            is_steep |= fabs(slope[place]) > 3.0 * fabs(midway[place]);
        }
    }
    if (is_steep) {
        step_inside(at, v, box, std, count, 0.25);
        expand(f, c, at, n, m, value, slope);
    }
    copy(at, v, n);
    clip(at, box, count);
    f(c, at, value, midway);
}

/* Start a slope in the state from one in a function's own variables. A place of -1 is nowhere. */
static void scatter(real *to, int to_columns, const real *from, int from_columns, int rows,
                    const int *places, int count)
{
    fill(to, 0.0, rows * to_columns);
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < count; j++) {
            if (places[j] >= 0) to[i * to_columns + places[j]] = from[i * from_columns + j];
        }
    }
}

/* Write the slope in one deviation of each noise symbol. Returns whether they are all valid. */
static int scale_symbols(real *to, int to_columns, const real *from, int from_columns, int rows,
                         const real *variances, int count)
{
    for (int j = 0; j < count; j++) {
        if (!(variances[j] >= 0.0 && isfinite(variances[j]))) return 0;
        for (int i = 0; i < rows && variances[j] > 0.0; i++) {
            to[i * to_columns + j] = from[i * from_columns + j] * sqrt(variances[j]);
        }
    }
    return 1;
}
