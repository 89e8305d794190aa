#include "server/runs/setbacks.h"

#include "base/log.h"
#include "base/text.h"
#include "base/time.h"

enum {
    FIRST_WAIT_US = 500000,
    /* The waits double, and come to over an hour. */
    MAX_COUNT = 13,
    /* For what the script itself is likely to cause again. */
    MAX_COUNT_OF_ITS_OWN = 2
};

struct setback {
    LIST_ENTRY(setback) link;
    char id[OBJECT_ID_SIZE];
    unsigned count;
    uint64_t until_us;
};

static LIST_HEAD(, setback) setbacks;

static struct setback *find(struct span id)
{
    struct setback *it;
    LIST_FOREACH(it, &setbacks, link)
        if (span_is(id, it->id))
            break;
    return it;
}

bool setback_note(const struct attempt *attempt)
{
    const struct cordon_result *result = cordon_run_result(attempt->run);
    struct span code = span_of(result->error_code);
    /* A resume that is refused has not opened the run, and so has changed nothing. */
    bool is_resumable =
        result->continuation || (attempt->is_resume && !cordon_run_handle(attempt->run));
    /* One that was accepted and has no ledger has had no effect, and can begin again. */
    bool is_accepted = attempt->has_row || !attempt->order.waits;
    bool was_cut_off =
        span_is(code, "RUN_WORKER_CRASHED") || (span_is(code, "RUN_ERROR") && !result->error_name);
    is_resumable |= was_cut_off && is_accepted && !cordon_run_handle(attempt->run);
    if (result->status != CORDON_FAILED || !is_resumable || span_is(code, "RUN_ABORTED"))
        return false;
    struct setback *it = find(span_of(attempt->id));
    if (!it && (it = calloc(1, sizeof(*it)))) {
        memcpy(it->id, attempt->id, sizeof(it->id));
        LIST_INSERT_HEAD(&setbacks, it, link);
    }
    bool is_ours = text_among(code, "RUN_ERROR RUN_PROTOCOL_ERROR RUN_IN_PROGRESS");
    if (it && it->count >= (is_ours ? MAX_COUNT : MAX_COUNT_OF_ITS_OWN))
        return false;
    if (it)
        it->until_us = monotonic_us() + ((uint64_t)FIRST_WAIT_US << it->count++);
    log_message("warn", "setback", attempt->id, result->error_message);
    return true;
}

bool setback_is_waiting(struct span id)
{
    const struct setback *it = find(id);
    return it && monotonic_us() < it->until_us;
}

void setback_forget(const char *id)
{
    struct setback *it = find(span_of(id));
    if (it)
        LIST_REMOVE(it, link);
    free(it);
}
