/* A run, from one start or resume to its next pause or its end, and what the store is told of it.
 */
#pragma once

#include "server/quota.h"
#include "server/runs/order.h"
#include "server/threads.h"
#include "store/served_runs.h"
#include "tools/tools.h"

struct attempt {
    TAILQ_ENTRY(attempt) link;
    struct errand errand;
    char id[OBJECT_ID_SIZE], tenant[NAME_SIZE], actor[ACTOR_SIZE];
    uint64_t created_ms, approval_ms;
    struct buf request; /* Until it has a row. */
    struct run_order order;
    cordon_run *run;

    struct buf events;  /* Not yet stored: a u64 time, and fields for the type and the JSON. */
    struct buf failure; /* The outcome of one that could not begin. */
    bool has_given_id;  /* From an idempotency key. */
    bool is_resume, has_row, has_stored_handle, has_ended;
    uint64_t save_by_us; /* NEVER while the store is up to date. */
};

/* NULL if memory has run out. */
struct attempt *attempt_new(const struct tenant *tenant);
void attempt_free(struct attempt *attempt);

static inline void attempt_drop(struct attempt **attempt)
{
    attempt_free(*attempt);
}

#define auto_attempt auto_with(attempt_drop)

static inline struct load attempt_load(const struct attempt *attempt)
{
    return (struct load){ .runs = 1, .memory_bytes = attempt->order.limits.memory_limit_bytes };
}

/*
 * Starts it, or with a handle resumes it by the decisions in the store. If not, it has ended. It
 * gets that tenant's tools, or with NULL all.
 */
int attempt_begin(struct attempt *attempt, cordon_runtime *runtime, cordon_store *store,
                  const struct tools *tools, const char *tenant, const char *handle,
                  struct error *err);

/* journal.c. Each of these adds to its timeline. `json` is an object, and may be NULL. */
void journal_note(struct attempt *attempt, const char *type, const struct buf *json);
void journal_note_log(struct attempt *attempt, const struct cordon_log *log);
void journal_note_call(struct attempt *attempt, const struct cordon_call_info *call);
void journal_note_answer(struct attempt *attempt, const struct cordon_call_info *call);

/* Ends one that has no run. */
void journal_fail(struct attempt *attempt, const char *code, const char *message);

/* As its row would have them: an object with the value or the error, and an array. */
void journal_add_outcome(const char *id, const struct cordon_result *result, struct buf *outcome);
void journal_add_calls(const struct cordon_result *result, struct buf *calls);

/* Inside a transaction: its row, its timeline, and for a pause its approvals. */
int journal_save(struct attempt *attempt, cordon_store *store, struct error *err);
