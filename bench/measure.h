/* What the benchmark and its floors share. */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

enum {
    ROW_COUNT = 10000,
    ROWS_SUM = ROW_COUNT / 100 * 4950
};

/* The floors that cordon-bench-floor measures, one sample for each of these bytes on its stdin. */
enum floor {
    FLOOR_FORK,
    FLOOR_FORKED_AHEAD,
    FLOOR_ROUND_TRIP,
    FLOOR_ROWS
};

double now_ms(void);

/* The JSON of ROW_COUNT rows, whose amounts add up to ROWS_SUM. */
struct buf rows_json(void);

void samples_add(struct buf *samples, double ms);
double samples_percentile(struct buf *samples, unsigned percent);

/* The mean PSS of this process's grandchildren in KiB, or a negative number if it is hidden. */
double waiting_worker_pss_kib(size_t *count);
