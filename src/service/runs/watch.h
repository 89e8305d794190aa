/* How a request hears that a run has changed. It is only a hint: the store says what is so. */
#pragma once

#include "store/runs.h"

#include <stdatomic.h>
#include <sys/queue.h>

/* How an attempt at a run has ended. */
struct run_outcome {
    enum run_state state;
    struct buf json, calls; /* As its row has them. */
    struct buf events;      /* Only for a run that is not stored: its timeline. */
};

void run_outcome_free(struct run_outcome *outcome);

/* Zero is one that has not started. Once it has, it must not move. */
struct run_watch {
    LIST_ENTRY(run_watch) link;
    bool has_started;
    char id[128]; /* Longer than any run's, so that no id that is cut becomes one. */
    int fd;       /* Readable after a change, until run_watch_clear(). */
    int failure;
    struct error why;
    atomic_bool has_unstored_outcome;
    struct run_outcome unstored_outcome;
};

int run_watch_start(struct run_watch *watch, const char *id, struct error *err);

/* Fails if the scheduler could not store a change, or cannot go on with the run for now. */
int run_watch_clear(struct run_watch *watch, struct error *err);

void run_watch_end(struct run_watch *watch);

/* For the scheduler. The last gives its one watch the outcome of a run that is not stored. */
void run_watches_notify(const char *id);
void run_watches_fail(const char *id, int code, const char *message);
void run_watches_finish(const char *id, struct run_outcome *outcome);

/* Fails them with ERR_TRY_AGAIN. If none of them reports that, the run's next watch does. */
void run_watches_refuse(const char *id, const struct error *why);
