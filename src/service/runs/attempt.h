/* An attempt is a run from one start or resume to its next pause or its end. */
#pragma once

#include "base/reader.h"
#include "base/thread_pool.h"
#include "script/spec.h"
#include "service/context.h"
#include "service/runs/runs.h"
#include "service/tenants/quotas.h"
#include "service/toolset.h"
#include "service/traces.h"
#include "store/ledgers.h"
#include "tools/command.h"

struct attempt_meter {
    uint64_t time_ms, cpu_us;
};

struct attempt {
    TAILQ_ENTRY(attempt) link;
    struct work work;
    struct assignment *assignment;
    struct toolset *toolset;

    char id[OBJECT_ID_SIZE], tenant[NAME_SIZE], actor[ACTOR_SIZE];
    uint64_t created_ms, approval_ms, epoch;
    struct run_spec spec;
    struct cordon_limits limits;
    struct load load; /* What it has taken of its tenant's quotas. */
    bool has_chosen_id, is_awaited, is_stored_only_if_it_calls;

    struct buf token; /* Empty unless it is a resume. */
    cordon_run *run;
    struct buf events;          /* Those that are not stored yet. */
    struct run_outcome outcome; /* Its state is RUN_STATE_RUNNING until it has ended. */
    bool is_saved;              /* It has a row, and not merely through its ledger. */
    bool is_fenced;             /* Another scheduler has the run. */
    bool is_retried;     /* Its run was cut off or put off, and another attempt is to follow. */
    bool is_put_off;     /* Its tenant is suspended. */
    uint64_t save_by_us; /* NEVER while the store is up to date. */

    /* What its tenant's usage has of it, and what it will have after the save that is due. */
    struct attempt_meter metered, metering;

    struct trace_context trace; /* Its run's. */
    struct trace_span span;
    struct buf call_spans; /* Of the calls that are under way. */

    /* Only if the scheduler has one tenant. Its end then waits for its tools' processes. */
    struct tool_runner tool_runner;
    uint64_t awaits_processes_until_us;
};

/* It takes the spec's buffers. NULL if memory has run out. */
struct attempt *attempt_new(const char *id, const struct tenant *tenant, struct run_spec *spec);

/* It returns its load too. */
void attempt_free(struct attempt **attempt);

#define auto_attempt auto_with(attempt_free)

int attempt_admit(struct attempt *attempt, struct cordon_store *store, const struct tenant *tenant,
                  struct error *err);

/*
 * Starts it, or resumes it by the decisions in the store, unless it turns out to have ended.
 * `functions` is an array of struct cordon_function.
 */
int attempt_begin(struct attempt *attempt, cordon_runtime *runtime, cordon_store *store,
                  const struct buf *functions, struct error *err);

/* Ends it as its run has ended, or with this error where it has no run. */
void attempt_end(struct attempt *attempt);
void attempt_fail(struct attempt *attempt, const char *code, const char *message);

static inline bool attempt_has_ended(const struct attempt *attempt)
{
    return attempt->outcome.state != RUN_STATE_RUNNING;
}

/* A run gets its row with the first part of its ledger, if not before. */
static inline bool attempt_has_row(const struct attempt *attempt)
{
    return attempt->is_saved || (attempt->run && cordon_run_handle(attempt->run));
}

/* Adds the token that resumes a run, if it has a ledger. */
int run_token_add(struct cordon_store *store, const struct run_row *row, struct buf *token,
                  struct error *err);

/* timeline.c. Each of these adds an event. `json` is an object, and may be NULL. */
void timeline_add(struct attempt *attempt, const char *type, const struct buf *json);
void timeline_add_log(struct attempt *attempt, const struct cordon_log *log);
void timeline_add_call(struct attempt *attempt, const struct cordon_call_info *call);
void timeline_add_answer(struct attempt *attempt, const struct cordon_call_info *call);

/* Has it saved, and its watches told, after a short delay. */
void attempt_save_later(struct attempt *attempt);

/* Takes the first of an attempt's events. */
bool timeline_next(struct reader *events, struct run_event *out);

/* spans.c. The attempt's own span, and those of its calls. */
void spans_begin_attempt(struct attempt *attempt);
void spans_begin_call(struct attempt *attempt, const struct cordon_call_info *call);
void spans_end_call(struct attempt *attempt, const struct cordon_call_info *call);
void spans_end_attempt(struct attempt *attempt);

/*
 * saving.c. ERR_STALE_EPOCH and ERR_EXISTS come before any change.
 * Each is for the caller's transaction, and any thread may make it for the scheduler.
 */

/* Its row, its timeline, its usage, and for a pause its approvals. */
int attempt_save(const struct attempt *attempt, struct cordon_store *store, const char *owner,
                 struct error *err);

/* Its row, its timeline and a part of its ledger. So a stale owner starts no tool. */
int attempt_save_part(const struct attempt *attempt, struct cordon_store *store, const char *owner,
                      const struct ledger_part *part, struct error *err);
