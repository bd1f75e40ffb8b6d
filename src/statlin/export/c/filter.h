/* A square-root Kalman filter, written by statlin $version. Export it again to change it.
 *
$legend
 */
#ifndef PREFIX_H_INCLUDED
#define PREFIX_H_INCLUDED

#ifdef __cplusplus
extern "C" {
#endif

#define PREFIX_SIZE $size /* entries of the whole state */
#define PREFIX_STATES $states /* those that come before any network's weights */
#define PREFIX_INPUTS $inputs
#define PREFIX_OUTPUTS $outputs
#define PREFIX_SENSORS $sensors

/* What prefix_predict and prefix_update return. Any status but 0 leaves the filter as it was. */
#define PREFIX_OK 0
#define PREFIX_BAD_TIME 1      /* dt is negative, not finite, or not a step of this model */
#define PREFIX_MISSING_INPUT 2 /* an input that is needed is not finite, or was never given */
#define PREFIX_BAD_READING 3   /* y is NULL or infinite, or has only part of a rotation */
#define PREFIX_NOT_FINITE 4    /* the model or the estimate came out NaN or infinite */
#define PREFIX_BAD_NOISE 5     /* a noise that varies is not a covariance here */
#define PREFIX_CONTRADICTION 6 /* a reading with no noise disagrees with what is known exactly */
#define PREFIX_TOO_STIFF 7     /* the dynamics cannot be integrated; give them a max_step */

typedef $real prefix_real;

/* The short name is that of the first filter included. Define STATLIN_REAL to do without it. */
#ifndef STATLIN_REAL
#define STATLIN_REAL
typedef prefix_real real;
#endif

/* All that a filter remembers. Copy it to copy the filter. */
typedef struct {
#if HAS_TIME
    double t; /* the model's time */
#endif
    prefix_real mean[PREFIX_SIZE];
    prefix_real root[PREFIX_SIZE * (PREFIX_SIZE + 1) / 2]; /* triangular U; the covariance is U'U */
#if HAS_INPUTS
    prefix_real u[PREFIX_INPUTS]; /* the inputs that are held */
#endif
#if HAS_LAST_STEP
    prefix_real last_dt; /* of the last prediction, which a sensor reads */
#endif
#if HAS_EVEN_STEPS
    prefix_real usual_gap; /* the first dt, which later ones must be close to */
#endif
#if HAS_WATCH
    prefix_real evidence[2 * PREFIX_OUTPUTS]; /* of a change in the plant */
    unsigned changes;                         /* how many it has noticed */
#endif
    /* How each sensor fared in the last update, or NaN if it had no reading. */
    prefix_real nis[PREFIX_SENSORS];    /* the normalised squared residual */
    prefix_real weight[PREFIX_SENSORS]; /* 1, less for an outlier, and 0 if it was rejected */
} prefix_t;

/* Start from the state that the filter had when it was exported. */
void prefix_init(prefix_t *f);

/* Hold the inputs u from now on, and move on by dt. A NULL u keeps those that are held. */
int prefix_predict(prefix_t *f, prefix_real dt, const prefix_real *u);

/* Hold u likewise, and fuse y, which has all outputs side by side. NaN is missing. */
int prefix_update(prefix_t *f, const prefix_real *y, const prefix_real *u);

/* Write the PREFIX_SIZE entries of the mean. */
void prefix_mean(const prefix_t *f, prefix_real *out);

/* Write the PREFIX_SIZE by PREFIX_SIZE entries of the covariance. */
void prefix_cov(const prefix_t *f, prefix_real *out);

#ifdef __cplusplus
}
#endif

#endif
