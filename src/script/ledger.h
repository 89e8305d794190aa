/*
 * Everything that has happened in a run, as a list that only grows, and the state of each call that
 * follows from it. A live run and one read back from a token or a store pass through the same
 * ledger_append(), so they cannot disagree.
 */
#pragma once

#include "script/record.h"
#include "script/spec.h"

#include <sys/queue.h>

enum call_state {
    CALL_QUEUED,
    CALL_RUNNING,
    CALL_INTERRUPTED,
    CALL_FINISHED, /* Its outcome is known, and the script has not seen it yet. */
    CALL_DELIVERED,
    CALL_STATE_COUNT,
};

enum {
    CALL_DIGEST_BYTES = 16,
    INTERRUPTION_ID_SIZE = 40
};

/* Whether a call may have been made in the part of its run that a restore has lost. */
enum call_doubt {
    DOUBT_NONE,
    DOUBT_UNLESS_IDEMPOTENT, /* The backup has the call, so it would have had the same key. */
    DOUBT_ALWAYS,
};

struct cordon_call {
    TAILQ_ENTRY(cordon_call) link;
    enum call_state state;
    uint32_t index;
    const struct record *request, *interruption, *outcome;
    const char *resolution;
    bool started, approved;
    bool was_cut_off; /* It was still running at a pause, which could not wait for it. */
    enum call_doubt doubt;
    uint32_t interruption_count;
    uint32_t asked_in_pause; /* The first pause that shows its latest interruption. */
    char key[2 * CALL_DIGEST_BYTES + 1];
    char interruption_id[INTERRUPTION_ID_SIZE];
    char *specifier, *importer;

    /* Which of the run's identical calls this is. */
    uint8_t digest[CALL_DIGEST_BYTES];
    uint32_t occurrence;
    cordon_call *previous_identical;

    /* The rest belongs to one attempt. */
    cordon_run *run;
    const struct function *function;
    bool replayed, handed_out;
    int hold_fd; /* From cordon_call_hold(), or negative. */
    uint32_t line;
    bool given_up;
    uint64_t given_up_us; /* On the monotonic clock. */
    bool is_unwanted;     /* The work that made it has lost a race. */
    /* If it lost to a timer, the index of the first call since. Otherwise zero. */
    uint32_t abandoned_from;
    cordon_call *earlier_try; /* The call that this one is a retry of. */
    bool was_retried, has_waiting_retry;
    uint64_t finished_at_us;
    uint64_t handed_out_us, retry_us; /* Monotonic. The second is zero unless a retry waits. */
    uint32_t unknown_tries; /* How many tries of an idempotent call may have had an effect. */
    /* The interruption that was waiting when the resumed token was issued. */
    uint32_t covered_interruption;
    bool covers_question; /* That interruption was the function's own question. */
    bool named_by_resolution;
    const struct resolution *decision;
    struct cordon_call_info info;
};

struct ledger {
    struct spec spec;
    struct buf records, calls;                            /* Arrays of pointers. */
    TAILQ_HEAD(, cordon_call) in_state[CALL_STATE_COUNT]; /* In order of arrival. */
    uint32_t count_in_state[CALL_STATE_COUNT];
    uint32_t pauses, timer_firings;
    uint64_t text_bytes;   /* The total for all its records. */
    size_t last_pause_end; /* How many records there were after the last pause. */
    uint64_t clock_us;
    const struct record *end;
    uint64_t restored_ms;   /* The time of its latest RECORD_RESTORED, or zero. */
    uint32_t numbered_from; /* Since that, pauses and interruptions have numbers above this. */

    cordon_call **by_digest; /* The latest of each set of identical calls. */
    size_t digest_slots;
};

void ledger_init(struct ledger *ledger);
void ledger_free(struct ledger *ledger);

/* Copies the record. Returns 0, -ENOMEM, or -EBADMSG if it cannot follow those before it. */
int ledger_append(struct ledger *ledger, const struct record *record);

/* Fills a new ledger from a whole one's bytes. Errors: as spec_read(). */
int ledger_read(struct ledger *ledger, struct span bytes);

/* As a run's row has it. */
const char *ledger_state_name(const struct ledger *ledger);

/* Adds the records from index `first` on. */
void ledger_encode(struct buf *out, const struct ledger *ledger, size_t first);

/* The id of the call's nth interruption, from 1. */
void interruption_id_format(char id[INTERRUPTION_ID_SIZE], const cordon_call *call, uint32_t nth);

/* Takes a call off the running list with no record, so a later attempt still finds it started. */
void ledger_requeue(struct ledger *ledger, cordon_call *call);

static inline size_t ledger_record_count(const struct ledger *ledger)
{
    return buf_count(&ledger->records, struct record *);
}

/* Whether nothing has happened since its last pause. */
static inline bool ledger_is_paused(const struct ledger *ledger)
{
    return ledger->pauses && ledger->last_pause_end == ledger_record_count(ledger);
}

static inline const struct record *ledger_record(const struct ledger *ledger, size_t at)
{
    return buf_items(&ledger->records, struct record *)[at];
}

static inline uint32_t ledger_call_count(const struct ledger *ledger)
{
    return (uint32_t)buf_count(&ledger->calls, cordon_call *);
}

/* Calls count from 1. NULL if there is no such call. */
static inline cordon_call *ledger_call(const struct ledger *ledger, uint32_t index)
{
    return index >= 1 && index <= ledger_call_count(ledger)
               ? buf_items(&ledger->calls, cordon_call *)[index - 1]
               : NULL;
}
