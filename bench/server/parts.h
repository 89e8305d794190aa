/* Each part prints its figures, and returns whether it has met its targets. */
#pragma once

#include "../measure.h"
#include "client.h"
#include "cordon.h"

enum {
    RUNS = 2000 /* In each round. */
};

bool measure_rate(void);
bool measure_mcp(void);
bool measure_crowd(void);
bool measure_fairness(void);
bool measure_start(void);

static inline const char *verdict(bool is_met)
{
    return is_met ? "met" : "MISSED";
}

/* Keeps this many under way, up to the total. Each source starts with `start`, and returns its
 * number. */
double time_http_runs(const struct served *served, const char *start, const char *expected,
                      int at_once, int total);

/* Makes $CORDON_HOME a new folder of this name, inside the one that the benchmark began with. */
const char *use_home(const char *name);

/* The C API, with a store in a new home. */
struct library {
    cordon_runtime *runtime;
    cordon_store *store;
};

struct library library_open(const char *home);
void library_close(struct library *library);
double time_api_runs(const struct library *library, int at_once);
