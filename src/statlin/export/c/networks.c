/* A network inside a model: y = value + H (w - its mean) + J (z - its mean) + e, Cov e = omega. */
typedef struct {
    int inputs;
    int outputs;
    int weights;
    const real *w;
    int unknowns;       /* how many of the weights H has a column for */
    const int *entries; /* which those are, or NULL for all */
    int reads;          /* the plain variables, and perhaps the outputs of earlier networks */
    real *z;
    real *A;         /* the slope of z in what it reads */
    real *z_cov;     /* NULL if z counts as certain */
    real *cross_cov; /* Cov(z, w), or NULL */
    real *value;
    real *H;
    real *J;
    real *omega;
} term;

/* a = W z, where z is the layer before and then a 1. The first `curved` units go through `curve`.
 * A `bypass` layer has no bias, and adds to its own units those that follow its inputs. The last
 * layer may `couple` its units: that changes their values, and writes their slope. */
typedef struct {
    int units;
    int fan_in;
    int curved;
    int bypass;
    activation curve;
    void (*couple)(real *value, real *slope, int stride, int n);
} layer;

static void log_softmax(real *value, real *slope, int stride, int n)
{
    real top = value[0];
    real total = 0.0;
    for (int i = 0; i < n; i++) top = larger(top, value[i]);
    for (int i = 0; i < n; i++) total += exp(value[i] - top);
    for (int i = 0; i < n; i++) {
        value[i] = value[i] - top - log(total);
        for (int q = 0; q < n; q++) slope[q * stride + i] = (q == i ? 1.0 : 0.0) - exp(value[i]);
    }
}

static void softmax(real *value, real *slope, int stride, int n)
{
    log_softmax(value, slope, stride, n);
    for (int q = 0; q < n; q++) {
        value[q] = exp(value[q]);
        assign(slope + q * stride, value[q], slope + q * stride, n);
    }
}

/* Cov(z, z) and Cov(z, w), to first order, under `spread` times the belief's covariance. Plain
 * variable j is entry places[j], unless that is outside the belief: it is then frozen. */
static void spread_arguments(const term *net, const context *c, real spread, const int *places,
                             int plain, int first_weight)
{
    for (int i = 0; i < net->inputs; i++) {
        for (int j = 0; j < plain; j++) {
            const real a = spread * net->A[i * net->reads + j];
            if (a == 0.0 || places[j] < 0 || places[j] >= SIZE) continue;
            for (int k = 0; k < net->weights && net->cross_cov; k++) {
                const real shared = symmetric(c->cov, c->cov_size, places[j], first_weight + k);
                net->cross_cov[i * net->weights + k] += a * shared;
            }
            for (int k = 0; k < plain && places[k] >= 0 && places[k] < SIZE; k++) {
                const real shared = symmetric(c->cov, c->cov_size, places[j], places[k]);
                for (int m = 0; m < net->inputs; m++) {
                    net->z_cov[i * net->inputs + m] += a * shared * net->A[m * net->reads + k];
                }
            }
        }
    }
}

/* What the forward pass leaves for the backward one. Layer k reads z[k] and writes z[k + 1]. */
typedef struct {
    real z[MOST_LAYERS + 1][MOST_UNITS + 1];
    real slope[MOST_LAYERS][MOST_UNITS];
    real left[MOST_LAYERS][MOST_UNITS]; /* the variance of each unit that its slope leaves over */
} pass;

static void begin_pass(pass *p, const term *net)
{
    copy(p->z[0], net->z, net->inputs);
    p->z[0][net->inputs] = 1.0;
}

/* Unit i of layer k has these moments before its activation. Returns its variance after. */
static real activate(pass *p, const layer *l, int k, int i, real mu, real v)
{
    const moments out = i < l->curved ? l->curve(mu, v) : moments_of(mu, 1.0, v);
    const real explained = out.slope * out.slope * v;
    p->z[k + 1][i] = out.mean;
    p->z[k + 1][i + 1] = 1.0;
    p->slope[k][i] = out.slope;
    p->left[k][i] = larger(out.variance - explained, 0.0);
    return larger(out.variance, explained);
}

static real weigh_inputs(const layer *l, const real *W, const real *z, int i)
{
    return dot(W + i * l->fan_in, z, l->fan_in) + (l->bypass ? z[l->fan_in + i] : 0.0);
}

/* omega += J C J', for a layer's n units. C is diagonal, or else n by n. */
static void add_omega(const term *net, const real *J, const real *C, int n, int is_diagonal)
{
    const int m = net->outputs;
    const int stride = MOST_UNITS + 1;
    for (int q = 0; q < m; q++) {
        const real *row = J + q * stride;
        for (int i = 0; i < n; i++) {
            const real reach = is_diagonal ? C[i] * row[i] : dot(C + i * n, row, n);
            for (int r = 0; r < m; r++) net->omega[r * m + q] += J[r * stride + i] * reach;
        }
    }
}

/* Backpropagation with mean activations and expected slopes. `traces`, unless it is NULL, is the
 * end of the layers' covariances from products of deviations, which lie one after another. */
static void go_back(const term *net, const layer *layers, int depth, const pass *p,
                    const real *traces)
{
    const int m = net->outputs;
    const int stride = MOST_UNITS + 1;
    real J[MOST_NETWORK_OUTPUTS * (MOST_UNITS + 1)] = {0};
    int start = net->weights;

    copy(net->value, p->z[depth], m);
    for (int q = 0; q < m; q++) J[q * stride + q] = 1.0;
    if (layers[depth - 1].couple) layers[depth - 1].couple(net->value, J, stride, m);
    for (int k = depth - 1; k >= 0; k--) {
        const layer *l = layers + k;
        start -= l->units * l->fan_in;
        add_omega(net, J, p->left[k], l->units, 1);
        for (int q = 0; q < m; q++) {
            for (int i = 0; i < l->units; i++) J[q * stride + i] *= p->slope[k][i];
        }
        if (traces) {
            traces -= l->units * l->units;
            add_omega(net, J, traces, l->units, 0);
        }
        for (int q = 0; q < m; q++) {
            real *row = J + q * stride;
            real in[MOST_UNITS + 1] = {0};
            for (int e = 0; e < net->unknowns; e++) {
                const int place = (net->entries ? net->entries[e] : e) - start;
                if (place < 0 || place >= l->units * l->fan_in) continue;
                net->H[q * net->unknowns + e] = row[place / l->fan_in] * p->z[k][place % l->fan_in];
            }
            for (int i = 0; i < l->units; i++) {
                add(in, row[i], net->w + start + i * l->fan_in, l->fan_in);
                if (l->bypass) in[l->fan_in + i] = row[i];
            }
            copy(row, in, stride);
        }
    }
    for (int q = 0; q < m; q++) copy(net->J + q * net->inputs, J + q * stride, net->inputs);
}

/* The network at the mean of its inputs. With no `blocks` its weights are at their mean too. Those
 * are each neuron's packed covariance in turn, and the units then count as independent. */
static void run_layers(const term *net, const layer *layers, int depth, const real *blocks)
{
    pass p = {{{0}}, {{0}}, {{0}}};
    real variances[2][MOST_UNITS + 1] = {{0}};
    const real *W = net->w;

    begin_pass(&p, net);
    for (int k = 0; k < depth; k++) {
        const layer *l = layers + k;
        const int n = l->fan_in;
        const real *in = variances[k % 2];
        real *out = variances[(k + 1) % 2];
        for (int i = 0; i < l->units; i++) {
            real variance = 0.0;
            real trace = 0.0;
            for (int j = 0; j < n && blocks; j++) {
                const real *C = ROW(blocks, n, j);
                const real *z = p.z[k];
                trace += C[j] * in[j];
                variance += squared(W[i * n + j]) * in[j];
                variance += z[j] * (2.0 * dot(C + j, z + j, n - j) - C[j] * z[j]);
            }
            if (blocks) blocks += TRIANGLE(n);
            variance = larger(variance + trace, 0.0);
            out[i] = activate(&p, l, k, i, weigh_inputs(l, W, p.z[k], i), variance);
            p.left[k][i] += squared(p.slope[k][i]) * trace;
        }
        out[l->units] = 0.0;
        W += l->units * n;
    }
    go_back(net, layers, depth, &p, NULL);
}

/* The weights' covariance: `spread` times a block of the packed n by n matrix P, from `first` on.
 * P is NULL if they are certain. */
typedef struct {
    const real *P;
    int n;
    int first;
    real spread;
} weight_spread;

/* The covariance of a layer's units with each other, and with the weights. */
typedef struct {
    real units[MOST_SPREAD_UNITS + 1][MOST_SPREAD_UNITS + 1];
    real weights[MOST_SPREAD_UNITS + 1][MOST_SPREAD_WEIGHTS];
} unit_spread;

static real between_weights(const weight_spread *s, int i, int j)
{
    return s->spread * symmetric(s->P, s->n, s->first + i, s->first + j);
}

/* A layer's moments before its activation, from those of z, which are `in`. Its weights begin at
 * `start`. It writes the means to a, and to `traces` the part that is of second order. */
static void spread_layer(const term *net, const layer *l, int start, const weight_spread *s,
                         const real *z, const unit_spread *in, real *a, unit_spread *out,
                         real *traces)
{
    const int n = l->fan_in;
    const int read = l->bypass ? n + l->units : n;
    const int later = net->weights - start;

    for (int i = 0; i < l->units; i++) {
        const int mine = start + i * n;
        real with_z[MOST_SPREAD_UNITS + 1] = {0};
        real *with_w = out->weights[i];

        a[i] = weigh_inputs(l, net->w + start, z, i);
        if (s->P) fill(with_w, 0.0, net->weights);
        for (int j = 0; j < read; j++) {
            const real w = j < n ? net->w[mine + j] : j == n + i ? 1.0 : 0.0;
            add(with_z, w, in->units[j], read);
            if (!s->P) continue;
            with_z[j] += dot(z, in->weights[j] + mine, n);
            add(with_w + start, w, in->weights[j] + start, later);
        }
        for (int j = 0; j < n && s->P; j++) {
            a[i] += in->weights[j][mine + j];
            for (int k = start; k < net->weights; k++) {
                with_w[k] += z[j] * between_weights(s, mine + j, k);
            }
        }
        for (int k = 0; k <= i; k++) {
            const int other = start + k * n;
            real total = weigh_inputs(l, net->w + start, with_z, k);
            real trace = 0.0;
            if (s->P) total += dot(z, with_w + other, n);
            for (int j = 0; j < n && s->P; j++) {
                for (int m = 0; m < n; m++) {
                    trace += between_weights(s, mine + j, other + m) * in->units[j][m];
                    trace += in->weights[m][mine + j] * in->weights[j][other + m];
                }
            }
            traces[i * l->units + k] = trace;
            traces[k * l->units + i] = trace;
            out->units[i][k] = total + trace;
            out->units[k][i] = total + trace;
        }
    }
}

/* The network's moments when its inputs and its weights are jointly Gaussian. */
static void spread_layers(const term *net, const layer *layers, int depth, const weight_spread *s)
{
    pass p = {{{0}}, {{0}}, {{0}}};
    unit_spread both[2] = {{{{0}}, {{0}}}, {{{0}}, {{0}}}};
    real all_traces[MOST_TRACES] = {0};
    real *traces = all_traces;
    const int tracked = s->P ? net->weights : 0;
    int start = 0;

    begin_pass(&p, net);
    for (int i = 0; i < net->inputs && net->z_cov; i++) {
        copy(both[0].units[i], net->z_cov + i * net->inputs, net->inputs);
        if (net->cross_cov) copy(both[0].weights[i], net->cross_cov + i * tracked, tracked);
    }
    for (int k = 0; k < depth; k++) {
        const layer *l = layers + k;
        unit_spread *out = both + (k + 1) % 2;
        real a[MOST_SPREAD_UNITS] = {0};
        real variance[MOST_SPREAD_UNITS] = {0};

        spread_layer(net, l, start, s, p.z[k], both + k % 2, a, out, traces);
        for (int i = 0; i < l->units; i++) {
            variance[i] = activate(&p, l, k, i, a[i], larger(out->units[i][i], 0.0));
        }
        for (int i = 0; i < l->units; i++) {
            const real slope = p.slope[k][i];
            assign(out->weights[i], slope, out->weights[i], tracked);
            for (int j = 0; j < l->units; j++) out->units[i][j] *= slope * p.slope[k][j];
            out->units[i][i] = variance[i];
            out->units[i][l->units] = 0.0;
        }
        fill(out->units[l->units], 0.0, l->units + 1); /* the 1 that follows them is certain */
        fill(out->weights[l->units], 0.0, tracked);
        start += l->units * l->fan_in;
        traces += l->units * l->units;
    }
    go_back(net, layers, depth, &p, traces);
}

/* y = trust W [1, z, erf(A z + c)] + (1 - trust) trend [1, z], where z is the arguments less
 * `centre`, over `reach`. Trust is 1 within `radius` of a landmark, where there were data. What it
 * takes from the mean becomes variance. Its own slope is not physics, and is left out. */
typedef struct {
    int units;
    int landmark_count;
    real radius;
    const real *centre;
    const real *reach;
    const real *A;
    const real *c;
    const real *trend;
    const real *unseen; /* each output's variance where there were no data */
    const real *landmarks;
} fixed_layer;

/* A smooth step in the distance to the nearest landmark. */
static real find_trust(const fixed_layer *l, const real *z, int n)
{
    real least = INFINITY;

    if (l->landmark_count == 0) return 1.0;
    for (int k = 0; k < l->landmark_count; k++) {
        real total = 0.0;
        for (int i = 0; i < n; i++) total += squared(z[i] - l->landmarks[k * n + i]);
        if (total <= l->radius * l->radius) return 1.0;
        least = smaller(least, total);
    }
    const real gone = smaller((sqrt(least) - l->radius) / FADE, 1.0);
    return 1.0 - gone * gone * (3.0 - 2.0 * gone);
}

/* What a straight line leaves over, from the next two terms of Hermite's series. */
static real variance_of_bends(const real *curvature, const real *skew, const real *z_cov, int n)
{
    real product[MOST_ARGUMENTS * MOST_ARGUMENTS] = {0};
    real total = 0.0;

    multiply(product, curvature, z_cov, n);
    for (int i = 0; i < n; i++) {
        total += squared(skew[i]) * cubed(z_cov[i * n + i]) / 6.0;
        for (int m = 0; m < n; m++) total += product[i * n + m] * product[m * n + i] / 2.0;
    }
    return total;
}

/* For a Gaussian a, E erf(a) = erf(mu / sqrt(1 + 2 v)), whose derivatives give J and omega. */
static void run_fixed_layer(const term *net, const fixed_layer *l)
{
    const int n = net->inputs;
    const int count = 1 + n + l->units;
    real z[MOST_ARGUMENTS] = {0};
    real z_cov[MOST_ARGUMENTS * MOST_ARGUMENTS] = {0};

    for (int i = 0; i < n; i++) {
        z[i] = (net->z[i] - l->centre[i]) / l->reach[i];
        for (int m = 0; m < n && net->z_cov; m++) {
            z_cov[i * n + m] = net->z_cov[i * n + m] / (l->reach[i] * l->reach[m]);
        }
    }
    const real trust = find_trust(l, z, n);
    for (int k = 0; k < net->outputs; k++) {
        const real *w = net->w + k * count;
        real *H = net->H ? net->H + k * net->weights + k * count : NULL;
        real *J = net->J + k * n;
        real curvature[MOST_ARGUMENTS * MOST_ARGUMENTS] = {0};
        real skew[MOST_ARGUMENTS] = {0};
        real total = w[0] + dot(w + 1, z, n);

        copy(J, w + 1, n);
        if (H) {
            H[0] = trust;
            assign(H + 1, trust, z, n);
        }
        for (int j = 0; j < l->units; j++) {
            const real *a = l->A + j * n;
            real variance = 0.0;
            for (int i = 0; i < n; i++) variance += a[i] * dot(z_cov + i * n, a, n);
            const real shrink = 1.0 / sqrt(1.0 + 2.0 * larger(variance, 0.0));
            const real level = (dot(a, z, n) + l->c[j]) * shrink;
            const real feature = erf(level);
            total += w[1 + n + j] * feature;
            if (H) H[1 + n + j] = trust * feature;
            if (fabs(level) > SATURATED) continue;
            const real slope = w[1 + n + j] * 1.1283791670955126 * shrink * exp(-level * level);
            add(J, slope, a, n);
            for (int i = 0; i < n; i++) {
                add(curvature + i * n, -2.0 * level * shrink * slope * a[i], a, n);
                skew[i] += (4.0 * level * level - 2.0) * shrink * shrink * slope * cubed(a[i]);
            }
        }
        const real *trend = l->trend + k * (1 + n);
        const real plane = trend[0] + dot(trend + 1, z, n);
        const real doubt = squared(total - plane) + squared(TREND_DOUBT * plane) + l->unseen[k];
        const real bends = variance_of_bends(curvature, skew, z_cov, n);
        for (int i = 0; i < n; i++) {
            J[i] = (trust * J[i] + (1.0 - trust) * trend[1 + i]) / l->reach[i];
        }
        net->value[k] = trust * total + (1.0 - trust) * plane;
        net->omega[k * net->outputs + k] = squared(1.0 - trust) * doubt + squared(trust) * bends;
    }
}

/* Where a network's effects go in a part's slope. A column of -1 means nowhere. */
typedef struct {
    int rows;
    int columns;
    int variables; /* of the physics */
    int plain;     /* those that come before the networks' outputs */
    const int *places; /* the column of each plain one */
    int first_output;  /* of this network, among the variables */
    int weight_column;
    int omega_column;
    real omega_scale;
} wiring;

/* Add what reaches a part through a network: from its arguments, its weights and its omega. dv is
 * the part's slope in its variables, and gains what passes on to earlier networks' outputs. */
static void chain(real *slope, real *dv, const wiring *to, const term *net, const real *scale)
{
    const int m = net->outputs;
    real root[TRIANGLE(MOST_NETWORK_OUTPUTS)] = {0};

    if (to->omega_column >= 0) factorise(root, net->omega, m); /* what is left is rounding */
    for (int i = 0; i < to->rows; i++) {
        real *row = slope + i * to->columns;
        real *reach = dv + i * to->variables;
        for (int k = 0; k < m; k++) {
            const real g = reach[to->first_output + k] * scale[k];
            if (g == 0.0) continue;
            for (int e = 0; e < net->unknowns; e++) {
                row[to->weight_column + e] += g * net->H[k * net->unknowns + e];
            }
            for (int j = 0; j < net->reads; j++) {
                real through = 0.0;
                for (int q = 0; q < net->inputs; q++) {
                    through += g * net->J[k * net->inputs + q] * net->A[q * net->reads + j];
                }
                if (j >= to->plain) {
                    reach[j] += through;
                } else if (to->places[j] >= 0) {
                    row[to->places[j]] += through;
                }
            }
            for (int q = 0; q <= k && to->omega_column >= 0; q++) {
                row[to->omega_column + q] += g * sqrt(to->omega_scale) * ROW(root, m, q)[k];
            }
        }
    }
}

/* All of a network's weights, of which these entries are the state's from x on. */
static void gather_weights(real *w, const real *certain, int n, const int *entries, const real *x,
                           int count)
{
    copy(w, certain, n);
    for (int e = 0; e < count; e++) w[entries[e]] = x[e];
}
