/* Of f(a), for a Gaussian a with mean mu and variance v: E f, E f' and Var f. */
typedef struct {
    real mean;
    real slope;
    real variance;
} moments;

typedef moments (*activation)(real mu, real v);

static moments moments_of(real mean, real slope, real variance)
{
    const moments found = {mean, slope, variance};
    return found;
}

static real normal_cdf(real x)
{
    return 0.5 * erfc(-x * 0.7071067811865476);
}

static real normal_pdf(real x)
{
    return 0.3989422804014327 * exp(-0.5 * x * x);
}

/* The bivariate normal distribution at (b, b) with correlation rho, less its value at rho = 0. */
static real cdf_variance(real b, real rho)
{
    const real half = asin(rho) / 2.0;
    real total = 0.0;
    for (int k = 0; k < COUNT(legendre_nodes) && rho != 0.0; k++) {
        const real angle = half * (1.0 + legendre_nodes[k]);
        total += legendre_weights[k] * exp(-b * b / (1.0 + sin(angle)));
    }
    return half * total / (2.0 * HALF_TURN);
}

static moments relu_moments(real mu, real v)
{
    if (mu * mu >= FAR_OUT * FAR_OUT * v) {
        return moments_of(larger(mu, 0.0), mu > 0.0 ? 1.0 : 0.0, 0.0);
    }
    const real r = mu / sqrt(v);
    const real P = normal_cdf(r);
    const real mean = r * P + normal_pdf(r);
    return moments_of(sqrt(v) * mean, P, v * (P + (r - mean) * mean));
}

/* f(a) = erf(sqrt(pi) a / 2), which has unit slope at zero. */
static moments erf_moments(real mu, real v)
{
    const real c = 1.2533141373155001;
    const real t = 1.0 / sqrt(1.0 + c * c * v);
    const real b = c * mu * t;
    const real variance = 4.0 * cdf_variance(b, c * c * v * t * t);
    return moments_of(erf(b * 0.7071067811865476), 2.0 * c * t * normal_pdf(b), variance);
}

/* Given P and p, the means of the normal distribution and density at a. */
static real gelu_variance(real mu, real v, real P, real p)
{
    const real mu_in = mu / (1.0 + v);
    const real v_in = v / (1.0 + v);
    const real t_in = 1.0 / sqrt(1.0 + v_in);
    const real P_in = normal_cdf(mu_in * t_in);
    const real p_in = t_in * normal_pdf(mu_in * t_in);
    const real of_cdf = cdf_variance(mu / sqrt(1.0 + v), v_in);
    const real bend = 2.0 * p * (p_in - mu_in * P_in - v_in * p_in);
    const real mixed = 2.0 * mu * v * p * (2.0 * P_in - P);
    return (mu * mu + v) * of_cdf + v * P * P + mixed + v * v * (bend - p * p);
}

static moments gelu_moments(real mu, real v)
{
    const real t = 1.0 / sqrt(1.0 + v);
    const real P = normal_cdf(mu * t);
    const real p = t * normal_pdf(mu * t);
    const real variance = v > 0.0 ? gelu_variance(mu, v, P, p) : 0.0;
    return moments_of(mu * P + v * p, P + mu * t * t * p, variance);
}

static moments tanh_moments(real mu, real v)
{
    const real centre = tanh(mu);
    const real s = sqrt(v);
    real first = 0.0;
    real second = 0.0;

    if (v == 0.0) return moments_of(centre, 1.0 - centre * centre, 0.0);
    if (s < 0.6) {
        for (int k = 0; k < COUNT(hermite_nodes); k++) {
            const real change = tanh(mu + s * hermite_nodes[k]) - centre;
            first += hermite_weights[k] * change;
            second += hermite_weights[k] * change * change;
        }
        const real variance = second - first * first;
        return moments_of(centre + first, 1.0 - squared(centre + first) - variance, variance);
    }
    /* A wide Gaussian's nodes would step over the bend. Integrate against tanh' instead. */
    for (int k = 0; k < COUNT(sech_nodes); k++) {
        first += sech_weights[k] * normal_cdf((mu - sech_nodes[k]) / s);
        second += sech_weights[k] * normal_pdf((mu - sech_nodes[k]) / s);
    }
    const real mean = 2.0 * first - 1.0;
    const real slope = 2.0 * second / s;
    return moments_of(mean, slope, 1.0 - slope - mean * mean);
}

static moments sigmoid_moments(real mu, real v)
{
    const moments half = tanh_moments(mu / 2.0, v / 4.0);
    return moments_of((1.0 + half.mean) / 2.0, half.slope / 4.0, half.variance / 4.0);
}

/* Add one node, z deviations from the mean, to the sums of d, d d and d z, with d = f - centre. */
static void add_node(real *sums, formula f, real at, real centre, real z, real weight)
{
    real value, slope;
    f(NULL, &at, &value, &slope);
    sums[0] += weight * (value - centre);
    sums[1] += weight * squared(value - centre);
    sums[2] += weight * (value - centre) * z;
}

/* For any f. Near its kinks, which one rule's nodes would step over, each piece gets its own. */
static moments by_quadrature(formula f, const real *kinks, int count, real mu, real v)
{
    const real s = sqrt(v);
    real centre, slope;
    real sums[3] = {0};
    real low = -FAR_OUT;
    int is_near = 0;

    expand(f, NULL, &mu, 1, 1, &centre, &slope);
    if (!(s > NARROWEST * (fabs(mu) + 1e-3))) return moments_of(centre, slope, 0.0);
    for (int k = 0; k < count; k++) is_near |= squared(kinks[k] - mu) < FAR_OUT * FAR_OUT * v;
    for (int k = 0; k < COUNT(fine_nodes) && !is_near; k++) {
        add_node(sums, f, mu + s * fine_nodes[k], centre, fine_nodes[k], fine_weights[k]);
    }
    for (int piece = 0; piece <= count && is_near; piece++) {
        const real high = piece < count ? smaller((kinks[piece] - mu) / s, FAR_OUT) : FAR_OUT;
        const real half = (high - low) / 2.0;
        for (int k = 0; k < COUNT(piece_nodes) && half > 0.0; k++) {
            const real z = low + half * (1.0 + piece_nodes[k]);
            add_node(sums, f, mu + s * z, centre, z, half * piece_weights[k] * normal_pdf(z));
        }
        low = larger(low, high);
    }
    return moments_of(centre + sums[0], sums[2] / s, sums[1] - sums[0] * sums[0]);
}
