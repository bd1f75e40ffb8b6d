#define HALF_TURN 3.141592653589793

/* The same angle in [-pi, pi). */
static real on_circle(real angle)
{
    if (-HALF_TURN <= angle && angle < HALF_TURN) return angle;
    angle = modulo(angle + HALF_TURN, 2.0 * HALF_TURN) - HALF_TURN;
    return angle >= HALF_TURN ? -HALF_TURN : angle;
}

/* A rotation is stored as its rotation vector r: the axis, times the angle. Its offsets and its
 * covariance are of the small turn d in exp(r) exp(d). */
static real angle_of(const real *r)
{
    return sqrt(dot(r, r, 3) + TINY_SQUARE);
}

static void cross(real *out, const real *a, const real *b)
{
    out[0] = a[1] * b[2] - a[2] * b[1];
    out[1] = a[2] * b[0] - a[0] * b[2];
    out[2] = a[0] * b[1] - a[1] * b[0];
}

/* Quaternions have w first. */
static void to_quaternion(real *q, const real *r)
{
    const real angle = angle_of(r);
    q[0] = cos(angle / 2.0);
    assign(q + 1, sin(angle / 2.0) / angle, r, 3);
}

static void from_quaternion(real *r, const real *q)
{
    const real length = angle_of(q + 1);
    assign(r, copysign(2.0 * atan2(length, fabs(q[0])), q[0]) / length, q + 1, 3);
}

static void quaternion_product(real *out, const real *p, const real *q)
{
    out[0] = p[0] * q[0] - dot(p + 1, q + 1, 3);
    cross(out + 1, p + 1, q + 1);
    add(out + 1, p[0], q + 1, 3);
    add(out + 1, q[0], p + 1, 3);
}

/* out = log(exp(r) exp(turn)). It may be either of them. */
static void compose(real *out, const real *r, const real *turn)
{
    real p[4], q[4], product[4];
    to_quaternion(p, r);
    to_quaternion(q, turn);
    quaternion_product(product, p, q);
    from_quaternion(out, product);
}

/* The turn that leads from `origin` to r. */
static void turn_between(real *turn, const real *origin, const real *r)
{
    assign(turn, -1.0, origin, 3);
    compose(turn, turn, r);
}

/* v += a (r x v) + b (r x (r x v)) */
static void twist(real *v, const real *r, real a, real b)
{
    real once[3], twice[3];
    cross(once, r, v);
    cross(twice, r, once);
    add(v, a, once, 3);
    add(v, b, twice, 3);
}

/* With a side of 1, take a small turn to the change in r. With -1, take a slope in r to the slope
 * in the small turn. */
static void change_chart(real *v, const real *r, real side)
{
    const real angle = angle_of(r);
    twist(v, r, side / 2.0, (1.0 - angle / 2.0 / tan(angle / 2.0)) / (angle * angle));
}

/* The same for the three columns of a slope that belong to the rotation r. */
static void slope_in_turn(real *slope, int rows, int columns, const real *r)
{
    for (int i = 0; i < rows; i++) change_chart(slope + i * columns, r, -1.0);
}

/* From a quaternion and its four rows of slope: a rotation vector, and the small turn's three. */
static void to_rotation(real *r, real *slope, const real *q, const real *q_slope, int columns)
{
    const real inverse[4] = {q[0], -q[1], -q[2], -q[3]};
    from_quaternion(r, q);
    for (int j = 0; j < columns; j++) {
        real change[4], turn[4];
        for (int i = 0; i < 4; i++) change[i] = q_slope[i * columns + j];
        quaternion_product(turn, inverse, change);
        for (int i = 0; i < 3; i++) slope[i * columns + j] = 2.0 * turn[i + 1];
    }
}

/* The rotation at j has turned, so write its spread in the new frame. */
static void reframe(real *U, int j, const real *turn)
{
    const real angle = angle_of(turn);
    const real a = -sin(angle) / angle;
    const real b = 2.0 * squared(sin(angle / 2.0) / angle);

    for (int i = 0; i <= j; i++) twist(ROW(U, SIZE, i) + j, turn, a, b);
    for (int i = j + 1; i < j + 3; i++) { /* these two rows come to reach under the diagonal */
        real row[SIZE] = {0};
        copy(row + i, ROW(U, SIZE, i) + i, SIZE - i);
        twist(row + j, turn, a, b);
        eliminate(U, SIZE, i, row, i, NULL);
        copy(ROW(U, SIZE, i) + i, row + i, SIZE - i);
    }
}
