/* The filter that prefix.h declares, written by statlin $version. Export it again to change it. */
#ifndef STATLIN_REAL
#define STATLIN_REAL
#endif
#include "prefix.h"

#include <math.h>
#include <stddef.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "NaN marks what is missing, so compile this file without -ffast-math or -ffinite-math-only"
#endif

typedef prefix_real real;
