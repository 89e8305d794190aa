#include "service/runs/retries.h"

#include "base/log.h"
#include "base/text.h"
#include "base/time.h"

enum {
    FIRST_WAIT_US = 500000,
    /* The waits double, and come to over an hour. */
    MAX_RETRIES = 13,
    /* For what the script itself is likely to cause again. */
    MAX_RETRIES_OF_ITS_OWN = 2
};

struct retry {
    LIST_ENTRY(retry) link;
    char id[OBJECT_ID_SIZE];
    unsigned count;
    uint64_t due_us;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, retry) retries;

/* Both with the lock. */
static struct retry *find(struct span id)
{
    struct retry *retry;
    LIST_FOREACH(retry, &retries, link)
        if (span_is(id, retry->id))
            break;
    return retry;
}

static struct retry *find_or_add(const char *id)
{
    struct retry *retry = find(span_of(id));
    if (retry)
        return retry;
    retry = calloc(1, sizeof(*retry));
    if (!retry)
        abort();
    COPY_TEXT(retry->id, id);
    LIST_INSERT_HEAD(&retries, retry, link);
    return retry;
}

bool attempt_was_refused(const struct attempt *attempt)
{
    struct span code = span_of(cordon_run_result(attempt->run)->error_code);
    return attempt->token.len && !cordon_run_handle(attempt->run) && !span_is(code, "RUN_ABORTED");
}

static unsigned max_patient_retries(const struct attempt *attempt,
                                    const struct cordon_result *result)
{
    /* One that was accepted and has no ledger has had no effect, and can begin again. */
    struct span code = span_of(result->error_code);
    bool is_accepted = attempt->is_saved || !attempt->is_awaited;
    bool was_cut_off =
        span_is(code, "RUN_WORKER_CRASHED") || (span_is(code, "RUN_ERROR") && !result->error_name);
    bool can_begin_again = was_cut_off && is_accepted && !cordon_run_handle(attempt->run);
    bool can_resume = result->continuation || attempt_was_refused(attempt);
    if (span_is(code, "RUN_ABORTED") || (!can_resume && !can_begin_again))
        return 0;

    bool is_ours = text_among(code, "RUN_ERROR RUN_PROTOCOL_ERROR RUN_IN_PROGRESS");
    return is_ours ? MAX_RETRIES : MAX_RETRIES_OF_ITS_OWN;
}

static unsigned max_prompt_retries(const struct cordon_result *result)
{
    bool was_cut_off = text_among(span_of(result->error_code), "RUN_WORKER_CRASHED RUN_ERROR");
    return was_cut_off && result->continuation ? MAX_RETRIES_OF_ITS_OWN : 0;
}

bool retry_schedule(const struct attempt *attempt, bool is_prompt)
{
    const struct cordon_result *result = cordon_run_result(attempt->run);
    unsigned max_count =
        is_prompt ? max_prompt_retries(result) : max_patient_retries(attempt, result);
    if (result->status != CORDON_FAILED || !max_count)
        return false;

    pthread_mutex_lock(&lock);
    struct retry *retry = find_or_add(attempt->id);
    bool is_tried_again = retry->count < max_count;
    if (is_tried_again) {
        retry->due_us = is_prompt ? 0 : monotonic_us() + ((uint64_t)FIRST_WAIT_US << retry->count);
        retry->count++;
    }
    pthread_mutex_unlock(&lock);

    if (is_tried_again)
        log_message("warn", "retry", attempt->id, result->error_message);
    return is_tried_again;
}

bool retry_is_waiting(struct span id)
{
    pthread_mutex_lock(&lock);
    const struct retry *retry = find(id);
    bool is_waiting = retry && monotonic_us() < retry->due_us;
    pthread_mutex_unlock(&lock);
    return is_waiting;
}

void retry_forget(const char *id)
{
    pthread_mutex_lock(&lock);
    struct retry *retry = find(span_of(id));
    if (retry)
        LIST_REMOVE(retry, link);
    pthread_mutex_unlock(&lock);
    free(retry);
}
