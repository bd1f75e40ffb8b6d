/* mean += offset, where a rotation turns and an angle wraps. */
static void displace(real *mean, const real *offset)
{
#if HAS_ROTATIONS
    real before[SIZE];
    copy(before, mean, SIZE);
#endif
    add(mean, 1.0, offset, SIZE);
#if HAS_ROTATIONS
    for (int k = 0; k < COUNT(state_rotations); k++) {
        const int j = state_rotations[k];
        compose(mean + j, before + j, offset + j);
    }
#endif
}

/* Change the belief by a reading. */
static void fuse(prefix_t *f, reading *r)
{
    real shift[SIZE];
    real before[SIZE] = {0};

    for (int j = 0; j < SIZE && r->is_exact; j++) before[j] = deviation(f->root, SIZE, j);
    condition(r, f->root, shift);
    displace(f->mean, shift);
    /* What a reading with no noise pins down must keep no rounding, which would pass for spread. */
    for (int j = 0; j < SIZE && r->is_exact; j++) {
        if (fabs(f->mean[j]) <= RESIDUE * (fabs(shift[j]) + before[j])) f->mean[j] = 0.0;
        if (deviation(f->root, SIZE, j) > RESIDUE * before[j]) continue;
        for (int i = 0; i <= j; i++) ROW(f->root, SIZE, i)[j] = 0.0;
    }
#if HAS_ROTATIONS
    for (int k = 0; k < COUNT(state_rotations); k++) {
        reframe(f->root, state_rotations[k], shift + state_rotations[k]);
    }
#endif
}

#define BOUNDED COUNT(state_bounds)

/* The search for the likeliest point within the bounds. */
typedef struct {
    int sides[BOUNDED]; /* -1 for an entry that is held at its low end, 1 at its high end, or 0 */
    real pulls[BOUNDED];
    real move[SIZE];
} projection;

static real held_end(const projection *p, int i)
{
    return p->sides[i] < 0 ? state_bounds[i].low : state_bounds[i].high;
}

/* Hold what has got outside, and let go of what is pulled outward. Returns whether any was. */
static int guess_again(projection *p, const real *mean, int is_bold)
{
    int has_changed = 0;
    for (int i = 0; i < BOUNDED && (is_bold || !has_changed); i++) {
        const bound *b = state_bounds + i;
        const real reached = mean[b->entry] + p->move[b->entry];
        int side = (reached > b->high) - (reached < b->low);
        if (p->sides[i]) side = (real)p->sides[i] * p->pulls[i] > 0.0 ? 0 : p->sides[i];
        has_changed |= side != p->sides[i];
        p->sides[i] = side;
    }
    return has_changed;
}

/* Find the likeliest move that puts each held entry on its bound. */
static void pull_to_bounds(projection *p, const prefix_t *f)
{
    real held[BOUNDED * BOUNDED] = {0};
    real root[TRIANGLE(BOUNDED)];

    for (int i = 0; i < BOUNDED; i++) {
        const int j = state_bounds[i].entry;
        p->pulls[i] = p->sides[i] ? held_end(p, i) - f->mean[j] : 0.0;
        for (int k = 0; k < BOUNDED && p->sides[i]; k++) {
            const int other = state_bounds[k].entry;
            if (p->sides[k]) held[i * BOUNDED + k] = covariance(f->root, SIZE, j, other);
        }
    }
    factorise(root, held, BOUNDED);
    solve_lower(root, BOUNDED, p->pulls, BOUNDED);
    solve_upper(root, BOUNDED, p->pulls);
    fill(p->move, 0.0, SIZE);
    for (int i = 0; i < BOUNDED; i++) {
        for (int j = 0; j < SIZE && p->pulls[i] != 0.0; j++) {
            p->move[j] += p->pulls[i] * covariance(f->root, SIZE, state_bounds[i].entry, j);
        }
    }
}

/* Move the mean to the likeliest point within the bounds. The covariance stays as it is. */
static void project_within(prefix_t *f)
{
    projection p = {{0}, {0}, {0}};
    int attempt = 0;

    for (; attempt < BOLD_ROUNDS + 10 * BOUNDED; attempt++) {
        if (!guess_again(&p, f->mean, attempt < BOLD_ROUNDS)) break;
        pull_to_bounds(&p, f);
    }
    if (attempt == 0) return;
    displace(f->mean, p.move);
    for (int i = 0; i < BOUNDED; i++) {
        if (p.sides[i] && p.pulls[i] != 0.0) f->mean[state_bounds[i].entry] = held_end(&p, i);
    }
    clip(f->mean, state_bounds, BOUNDED);
}

/* Look for a change in the plant, by sums that see residuals grow or keep one sign. A change makes
 * the unknowns uncertain again. The first sums then start from -CALM, which rows that fit must pay
 * off before another alarm counts. The sensor's outputs start at `column`. */
static void watch_for_change(prefix_t *f, const reading *r, int column)
{
    int is_alarm = 0;
    int is_waiting = 0;

    for (int j = 0; j < r->part->outputs; j++) {
        if (isnan(r->whitened[j])) continue;
        real *sums = f->evidence + 2 * (column + j);
        const real e = within(r->whitened[j], -FURTHEST, FURTHEST);
        const real excess = smaller(e * e, LARGEST_NIS) - USUAL_NIS;
        if (sums[0] < 0.0) {
            is_waiting = 1;
            sums[0] = within(sums[0] - excess, -CALM, 0.0);
        } else {
            sums[0] = larger(sums[0] + excess, 0.0);
        }
        sums[1] = copysign(larger(fabs(sums[1] + e) - LEAN, 0.0), sums[1] + e);
        is_alarm |= sums[0] > SIZE_ALARM || fabs(sums[1]) > SIGN_ALARM;
    }
    if (!is_alarm) return;
    for (int j = 0; j < 2 * PREFIX_OUTPUTS; j++) f->evidence[j] = j % 2 ? 0.0 : -CALM;
    if (is_waiting) return;
    f->changes++;
    add_variances(f->root, reopening, 1.0);
}

/* Wrap the angles, and report a belief that has stopped being finite. */
static int finish_step(prefix_t *f)
{
#if HAS_ANGLES
    for (int k = 0; k < COUNT(state_angles); k++) {
        f->mean[state_angles[k]] = on_circle(f->mean[state_angles[k]]);
    }
#endif
    const real total = dot(f->mean, f->mean, SIZE) + dot(f->root, f->root, TRIANGLE(SIZE));
    return isfinite(total) ? PREFIX_OK : PREFIX_NOT_FINITE;
}

static context context_of(const prefix_t *f, real t, real dt)
{
#if HAS_INPUTS
    const context c = {f->root, NULL, 0, f->u, t, dt};
#else
    const context c = {f->root, NULL, 0, NULL, t, dt};
#endif
    return c;
}
