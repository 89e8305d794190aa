/* One entry of a ledger, in memory and as stored. The numbers here are a stored format. */
#pragma once

#include "base/reader.h"

enum record_type {
    /* What the script did and saw. A replay follows these. */
    RECORD_CALL = 1,  /* kind; name, arguments (empty if they were too large) */
    RECORD_DELIVERED, /* call, moment: the script was given that call's outcome */
    RECORD_TIMER,     /* moment */
    RECORD_PAUSED,    /* moment */
    /* What became of each call. */
    RECORD_STARTED,     /* call */
    RECORD_INTERRUPTED, /* call, kind of interruption; payload */
    RECORD_RESOLVED,    /* call; resolution (empty unless the function is to get one) */
    RECORD_FULFILLED,   /* call; value */
    RECORD_REJECTED,    /* call, kind 1 if denied; code, message, cause, name */
    /* How the run ended. */
    RECORD_COMPLETED, /* value */
    RECORD_FAILED,    /* code, message, cause, name, stack, details */
    /* Since version 3. */
    RECORD_WITHDRAWN, /* call: the script gave up on it, so its interruption waits no longer */
    /* In any version. */
    RECORD_RESTORED, /* moment: the store went back to a backup, and may have lost records here */
    RECORD_TYPE_END,
};

enum {
    TEXT_NAME = 0,
    TEXT_ARGUMENTS = 1,
    TEXT_VALUE = 0
};
enum {
    TEXT_CODE,
    TEXT_MESSAGE,
    TEXT_CAUSE,
    TEXT_ERROR_NAME,
    TEXT_STACK,
    TEXT_DETAILS,
    RECORD_MAX_TEXTS
};

/* The run's clock counts only the time that a run spends live: not pauses, and not replays. */
struct moment {
    uint64_t wall_ms;
    uint64_t clock_us;
    uint64_t turn_end_us; /* The run's clock when the script last went idle. */
};

struct record {
    uint8_t type;
    uint8_t kind;
    uint32_t call;
    struct moment moment;
    struct span text[RECORD_MAX_TEXTS];
};

static inline bool record_is_replayed(const struct record *record)
{
    return record->type <= RECORD_PAUSED;
}

static inline const char *text_or_null(struct span text)
{
    return text.len ? text.data : NULL;
}

/* One block to free(), which holds its texts, each followed by a NUL. NULL if memory runs out. */
struct record *record_copy(const struct record *record);

void record_encode(struct buf *out, const struct record *record);

/* The texts borrow from the input, and have been checked. Returns 0, -EBADMSG or -ENOMEM. */
int record_decode(struct reader *in, struct record *out);
