/* A triangular or symmetric matrix is packed: its upper half lies row after row. */
#define TRIANGLE(n) ((n) * ((n) + 1) / 2)

/* ROW(U, n, i)[j] is entry (i, j) of a packed matrix with n columns, for j >= i. */
#define ROW(U, n, i) ((U) + (i) * (2 * (n) - (i) - 1) / 2)

static real larger(real a, real b)
{
    return b > a ? b : a;
}

static real smaller(real a, real b)
{
    return b < a ? b : a;
}

static void fill(real *y, real value, int n)
{
    for (int i = 0; i < n; i++) y[i] = value;
}

static void copy(real *y, const real *x, int n)
{
    for (int i = 0; i < n; i++) y[i] = x[i];
}

/* y = scale x */
static void assign(real *y, real scale, const real *x, int n)
{
    for (int i = 0; i < n; i++) y[i] = scale * x[i];
}

/* y += scale x */
static void add(real *y, real scale, const real *x, int n)
{
    for (int i = 0; i < n; i++) y[i] += scale * x[i];
}

static real dot(const real *a, const real *b, int n)
{
    real total = 0.0;
    for (int i = 0; i < n; i++) total += a[i] * b[i];
    return total;
}

/* C = A B, all n by n. */
static void multiply(real *C, const real *A, const real *B, int n)
{
    fill(C, 0.0, n * n);
    for (int i = 0; i < n; i++) {
        for (int k = 0; k < n; k++) add(C + i * n, A[i * n + k], B + k * n, n);
    }
}

/* y += A x. A zero in A hides its entry of x, which may be an input that was never given. */
static void add_product(real *y, const real *A, const real *x, int rows, int columns)
{
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < columns; j++) {
            if (A[i * columns + j] != 0.0) y[i] += A[i * columns + j] * x[j];
        }
    }
}

/* Entry (i, j) of a packed symmetric matrix. */
static real symmetric(const real *P, int n, int i, int j)
{
    return i < j ? ROW(P, n, i)[j] : ROW(P, n, j)[i];
}

/* Entry (i, j) of U'U. */
static real covariance(const real *U, int n, int i, int j)
{
    real total = 0.0;
    for (int k = 0; k <= i && k <= j; k++) total += ROW(U, n, k)[i] * ROW(U, n, k)[j];
    return total;
}

static real deviation(const real *U, int n, int j)
{
    return sqrt(covariance(U, n, j, j));
}

/* P = the leading `count` rows and columns of U'U, packed. */
static void multiply_out(real *P, int count, const real *U, int n)
{
    fill(P, 0.0, TRIANGLE(count));
    for (int k = 0; k < count; k++) {
        const real *row = ROW(U, n, k);
        for (int i = k; i < count; i++) add(ROW(P, count, i) + i, row[i], row + i, count - i);
    }
}

static void rotate(real *x, real *y, int n, real cosine, real sine)
{
    for (int i = 0; i < n; i++) {
        const real turned = cosine * x[i] + sine * y[i];
        y[i] = cosine * y[i] - sine * x[i];
        x[i] = turned;
    }
}

/* Move the first `pivots` entries of a row into U by Givens rotations, which keep U'U + row'row.
 * Both are zero from there up to column `from`. An entry at or under `least`, if that is given, is
 * rounding, and does not become a new pivot. */
static void eliminate(real *U, int n, int pivots, real *row, int from, const real *least)
{
    for (int j = 0; j < pivots; j++) {
        real *top = ROW(U, n, j);
        const real a = top[j];
        const real b = row[j];
        if (fabs(b) < NEGLIGIBLE || (least && a == 0.0 && fabs(b) <= least[j])) continue;
        const real length = sqrt(a * a + b * b);
        top[j] = length;
        rotate(top + j + 1, row + j + 1, pivots - j - 1, a / length, b / length);
        rotate(top + from, row + from, n - from, a / length, b / length);
    }
}

/* U'U += row'row, which uses up the row. */
static void absorb(real *U, int n, real *row)
{
    eliminate(U, n, n, row, n, NULL);
}

/* x = inverse(U') x for the leading `count` columns of U, with zero where U has no pivot. */
static void solve_lower(const real *U, int n, real *x, int count)
{
    for (int i = 0; i < count; i++) {
        const real *row = ROW(U, n, i);
        x[i] = row[i] != 0.0 ? x[i] / row[i] : 0.0;
        add(x + i + 1, -x[i], row + i + 1, count - i - 1);
    }
}

/* x = inverse(U) x, likewise. */
static void solve_upper(const real *U, int n, real *x)
{
    for (int i = n - 1; i >= 0; i--) {
        const real *row = ROW(U, n, i);
        const real rest = x[i] - dot(x + i + 1, row + i + 1, n - i - 1);
        x[i] = row[i] != 0.0 ? rest / row[i] : 0.0;
    }
}

/* U'U = P, for a full n by n matrix that may be singular. It peels off the largest share of a
 * variance that is left, and uses up P. Returns whether P was a covariance. */
static int factorise(real *U, real *P, int n)
{
    real std[MOST_FACTORISED] = {0};
    real least[MOST_FACTORISED] = {0};
    real row[MOST_FACTORISED] = {0};
    int is_sound = 1;

    fill(U, 0.0, TRIANGLE(n));
    for (int j = 0; j < n; j++) {
        std[j] = sqrt(larger(P[j * n + j], 0.0));
        least[j] = RESIDUE * std[j];
        if (!isfinite(std[j])) return 0;
    }
    for (int step = 0; step < n; step++) {
        int best = -1;
        real share = RESIDUE / 10.0;
        for (int j = 0; j < n; j++) {
            if (std[j] > 0.0 && P[j * n + j] > share * std[j] * std[j]) {
                best = j;
                share = P[j * n + j] / (std[j] * std[j]);
            }
        }
        if (best < 0) break;
        assign(row, 1.0 / sqrt(P[best * n + best]), P + best * n, n);
        for (int j = 0; j < n; j++) add(P + j * n, -row[j], row, n);
        eliminate(U, n, n, row, n, least);
    }
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++) is_sound &= fabs(P[i * n + j]) <= MISMATCH * std[i] * std[j];
    }
    return is_sound;
}
