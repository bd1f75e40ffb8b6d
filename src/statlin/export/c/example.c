/* Runs the filter over a log, and prints each state's mean and deviation after every row.
 *
 *     cc -std=c99 -O2 prefix.c prefix_example.c -lm -o prefix_example
 *     ./prefix_example LOG
 *
 * A row of the log is the time since the row before, the inputs, and the outputs, in the order
 * that prefix.h lists. Spaces or commas separate them, and nan is a missing output. With no log,
 * it prints where the filter starts.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "prefix.h"

#define COLUMNS (1 + PREFIX_INPUTS + PREFIX_OUTPUTS)

static void show(const prefix_t *f)
{
    static prefix_real mean[PREFIX_SIZE];
    static prefix_real cov[PREFIX_SIZE * PREFIX_SIZE];

    prefix_mean(f, mean);
    prefix_cov(f, cov);
    for (int j = 0; j < PREFIX_STATES; j++) {
        const double variance = (double)cov[j * PREFIX_SIZE + j];
        printf("%s%.7g %.7g", j ? "  " : "", (double)mean[j], sqrt(variance));
    }
    printf("\n");
}

/* Returns whether the text is one whole row. */
static int read_row(const char *text, prefix_real *row)
{
    for (int j = 0; j < COLUMNS; j++) {
        char *end;
        row[j] = (prefix_real)strtod(text, &end);
        if (end == text) return 0;
        text = end + strspn(end, " \t\r\n");
        if (*text == ',' && j + 1 < COLUMNS) text++;
    }
    return *text == '\0';
}

static int run(prefix_t *f, FILE *file)
{
    static char text[64 * COLUMNS + 1024];
    prefix_real row[COLUMNS];

    for (long number = 1; fgets(text, (int)sizeof text, file); number++) {
        if (text[strspn(text, " \t\r\n")] == '\0') continue;
        if (!read_row(text, row)) {
            fprintf(stderr, "line %ld is not %d numbers\n", number, COLUMNS);
            return 1;
        }
        /* The inputs of the row before hold up to this one. */
        int status = prefix_predict(f, row[0], NULL);
        if (!status) status = prefix_update(f, row + 1 + PREFIX_INPUTS, row + 1);
        if (status) {
            fprintf(stderr, "line %ld failed with status %d; see prefix.h\n", number, status);
            return 1;
        }
        show(f);
    }
    return 0;
}

int main(int argc, char **argv)
{
    static prefix_t f;

    prefix_init(&f);
    if (argc < 2) {
        show(&f);
        return 0;
    }
    FILE *file = fopen(argv[1], "r");
    if (!file) {
        perror(argv[1]);
        return 1;
    }
    const int status = run(&f, file);
    fclose(file);
    return status;
}
