/* A part of the model as a straight line: value + slope (x - mean) + noise. The first `width`
 * columns of the slope are in the belief's leading entries. `noise` is the root of a covariance. */
typedef struct {
    int outputs;
    int width;
    int columns;
    real *value;
    real *slope;
    real *noise;
} line;

/* The columns from `first` up to `last` are slopes in white noises. Add those to the noise. */
static void add_white_columns(const line *part, int first, int last)
{
    for (int k = first; k < last; k++) {
        real row[MOST_ROWS] = {0};
        for (int i = 0; i < part->outputs; i++) row[i] = part->slope[i * part->columns + k];
        absorb(part->noise, part->outputs, row);
    }
}

/* The columns after `width` are slopes in n frozen unknowns, whose covariance has this root. */
static void add_frozen_columns(const line *part, const real *U, int n)
{
    for (int k = 0; k < n; k++) {
        real row[MOST_ROWS] = {0};
        for (int i = 0; i < part->outputs; i++) {
            const real *slope = part->slope + i * part->columns + part->width;
            row[i] = dot(slope + k, ROW(U, n, k) + k, n - k);
        }
        absorb(part->noise, part->outputs, row);
    }
}

/* The covariance is U'U, so each row of U is one independent source of uncertainty. This writes
 * what source i does to the outputs. */
static void effect_of(real *effect, const line *part, const real *U, int i)
{
    const real *source = ROW(U, SIZE, i);
    for (int j = 0; j < part->outputs; j++) {
        const real *slope = part->slope + j * part->columns;
        effect[j] = 0.0;
        for (int k = i; k < part->width; k++) effect[j] += slope[k] * source[k];
    }
}

/* P = F P F' + Q, where only the leading entries move. Taking the last source first keeps the
 * others' rows triangular, so they are worked on where they lie. */
static void propagate(real *U, const line *part)
{
    real top[MOVING * SIZE] = {0};
    real row[SIZE] = {0};

    for (int i = 0; i < MOVING; i++) {
        copy(ROW(top, SIZE, i) + i, ROW(part->noise, MOVING, i) + i, MOVING - i);
    }
    for (int i = SIZE - 1; i >= 0; i--) {
        const int from = i > MOVING ? i : MOVING;
        real *rest = ROW(U, SIZE, i) + from;
        effect_of(row, part, U, i);
        copy(row + from, rest, SIZE - from);
        eliminate(top, SIZE, MOVING, row, from, NULL);
        if (i >= MOVING) {
            copy(rest, row + from, SIZE - from);
        } else {
            fill(row, 0.0, MOVING);
            absorb(U, SIZE, row);
        }
    }
    copy(U, top, TRIANGLE(SIZE) - TRIANGLE(SIZE - MOVING));
}

/* Add to each entry's variance, `factor` times its own amount. */
static void add_variances(real *U, const real *amounts, real factor)
{
    for (int j = 0; j < SIZE; j++) {
        real row[SIZE] = {0};
        row[j] = sqrt(amounts[j] * factor);
        absorb(U, SIZE, row);
    }
}

/* One sensor's reading, beside its prediction. */
typedef struct {
    const line *part;
    const real *y;
    real residual[MOST_READINGS]; /* zero where missing */
    real least[MOST_READINGS];    /* for an output with no noise: how large rounding can be */
    int is_exact;                 /* whether there is such an output */
    real noise_weight;            /* the update's noise is this times R, */
    real spread_weight;           /* plus this times H P H' */
    real S[TRIANGLE(MOST_READINGS)]; /* the root of the residual's covariance */
    real whitened[MOST_READINGS];    /* NaN for an output that told nothing */
    real nis;
    int dof;
    real weight; /* 1, less for an outlier, and 0 if it is rejected */
} reading;

static int is_all_missing(const real *y, int n)
{
    for (int j = 0; j < n; j++) {
        if (!isnan(y[j])) return 0;
    }
    return 1;
}

/* Find the residual. A missing output loses its slope and its noise, and so never gets a pivot. */
static int begin_reading(reading *r, const line *part, const real *y, const real *U)
{
    const int m = part->outputs;

    r->part = part;
    r->y = y;
    r->is_exact = 0;
    r->noise_weight = r->weight = 1.0;
    r->spread_weight = 0.0;
    fill(r->residual, 0.0, MOST_READINGS);
    fill(r->least, 0.0, MOST_READINGS);
    for (int j = 0; j < m; j++) {
        real *slope = part->slope + j * part->columns;
        if (isnan(y[j])) {
            fill(slope, 0.0, part->width);
            for (int i = 0; i <= j; i++) ROW(part->noise, m, i)[j] = 0.0;
            continue;
        }
        if (!isfinite(y[j])) return PREFIX_BAD_READING;
        r->residual[j] = y[j] - part->value[j];
        if (!isfinite(r->residual[j])) return PREFIX_NOT_FINITE;
        real terms = deviation(part->noise, m, j);
        if (ROW(part->noise, m, j)[j] > RESIDUE * terms) continue;
        for (int k = 0; k < part->width; k++) terms += fabs(slope[k]) * deviation(U, SIZE, k);
        r->least[j] = RESIDUE * terms;
        r->is_exact = 1;
    }
    return PREFIX_OK;
}

/* The residual of the rotation at j is the turn from its prediction to its reading. */
static int subtract_rotation(reading *r, int j)
{
    const real *y = r->y + j;
    if (is_all_missing(y, 3)) return PREFIX_OK;
    if (isnan(y[0] + y[1] + y[2])) return PREFIX_BAD_READING;
    turn_between(r->residual + j, r->part->value + j, y);
    return PREFIX_OK;
}

/* S'S = noise_weight R + spread_weight H P H' */
static void stack_noise(reading *r, const real *U, real spread_weight)
{
    const int m = r->part->outputs;
    real row[MOST_READINGS] = {0};

    fill(r->S, 0.0, TRIANGLE(MOST_READINGS));
    for (int i = 0; i < m; i++) {
        fill(row, 0.0, i);
        assign(row + i, sqrt(r->noise_weight), ROW(r->part->noise, m, i) + i, m - i);
        eliminate(r->S, m, m, row, m, r->least);
    }
    for (int i = 0; i < r->part->width && spread_weight > 0.0; i++) {
        effect_of(row, r->part, U, i);
        assign(row, sqrt(spread_weight), row, m);
        eliminate(r->S, m, m, row, m, r->least);
    }
}

/* Whether what is left of an output with no variance is more than rounding. */
static int contradicts(const reading *r, const real *mean, int j, real unexplained)
{
    const real *slope = r->part->slope + j * r->part->columns;
    real terms = fabs(r->y[j]) + fabs(r->part->value[j]) + r->least[j] / RESIDUE;
    for (int k = 0; k < r->part->width; k++) terms += fabs(slope[k] * mean[k]);
    return fabs(unexplained) > 10.0 * MISMATCH * terms;
}

/* Find S, the normalised squared residual, and its degrees of freedom. */
static int compare(reading *r, const real *mean, const real *U)
{
    const int m = r->part->outputs;
    real rest[MOST_READINGS] = {0};

    stack_noise(r, U, 1.0);
    copy(rest, r->residual, m);
    fill(r->whitened, NAN, MOST_READINGS);
    r->nis = 0.0;
    r->dof = 0;
    for (int j = 0; j < m; j++) {
        const real *row = ROW(r->S, m, j);
        if (row[j] == 0.0) {
            if (rest[j] != 0.0 && contradicts(r, mean, j, rest[j])) return PREFIX_CONTRADICTION;
            continue;
        }
        const real whitened = rest[j] / row[j];
        add(rest + j + 1, -whitened, row + j + 1, m - j - 1);
        r->nis += whitened * whitened;
        r->whitened[j] = whitened;
        r->dof++;
        if (!isfinite(row[j])) return PREFIX_NOT_FINITE;
    }
    return isfinite(r->nis) ? PREFIX_OK : PREFIX_NOT_FINITE;
}

/* The thresholds of these two rules are by degrees of freedom. */
static void gate(reading *r, const real *thresholds)
{
    if (r->nis > thresholds[r->dof]) r->weight = 0.0;
}

static void huber(reading *r, const real *thresholds)
{
    if (r->nis <= thresholds[r->dof]) return;
    r->noise_weight = sqrt(r->nis / thresholds[r->dof]);
    r->spread_weight = r->noise_weight - 1.0;
    r->weight = 1.0 / r->noise_weight;
}

/* Student's t noise with nu degrees of freedom, by variational steps that each rescale R. */
static void student(reading *r, const real *U, real nu)
{
    const int m = r->part->outputs;
    const real p = (real)r->dof;

    for (int step = 0; step < VARIATIONAL_STEPS && r->dof; step++) {
        const real a = r->noise_weight;
        real solved[MOST_READINGS] = {0};
        real excess = 0.0;
        if (step) stack_noise(r, U, 1.0);
        copy(solved, r->residual, m);
        solve_lower(r->S, m, solved, m);
        solve_upper(r->S, m, solved);
        for (int i = 0; i < m; i++) {
            real row[MOST_READINGS] = {0};
            copy(row + i, ROW(r->part->noise, m, i) + i, m - i);
            excess += squared(dot(row, solved, m));
            solve_lower(r->S, m, row, m);
            excess -= dot(row, row, m);
        }
        r->noise_weight = (nu + a * larger(p + a * excess, 0.0)) / (nu + p);
        r->weight = 1.0 / r->noise_weight;
    }
}

/* The Kalman update of U, and the shift that the mean is to make. The sources of [y, x] are made
 * triangular, as [S, W] above [0, the new U], and then the shift is W' inverse(S') residual. */
static void condition(reading *r, real *U, real *shift)
{
    const int m = r->part->outputs;
    const int n = m + SIZE;
    real top[MOST_READINGS * (MOST_READINGS + SIZE)] = {0};
    real row[MOST_READINGS + SIZE] = {0};

    stack_noise(r, U, r->spread_weight);
    for (int i = 0; i < m; i++) copy(ROW(top, n, i) + i, ROW(r->S, m, i) + i, m - i);
    for (int i = SIZE - 1; i >= 0; i--) {
        real *source = ROW(U, SIZE, i) + i;
        effect_of(row, r->part, U, i);
        copy(row + m + i, source, SIZE - i);
        eliminate(top, n, m, row, m + i, r->least);
        copy(source, row + m + i, SIZE - i);
    }
    copy(row, r->residual, m);
    solve_lower(top, n, row, m);
    fill(shift, 0.0, SIZE);
    for (int j = 0; j < m; j++) add(shift, row[j], ROW(top, n, j) + m, SIZE);
}
