#include "server/runs/attempt.h"

#include "base/time.h"
#include "store/approvals.h"

#include <errno.h>

#define AUDIENCE "cordon serve"
/* How long a run that has its answers can wait for a server. */
#define SLACK_MS (UINT64_C(365) * 86400 * 1000)

enum {
    /*
     * The server holds a run's history, and on a resume about three copies. So this keeps those
     * within what the run is charged, and short enough for the runner's one thread to load.
     */
    HISTORY_DIVISOR = 4,
    MAX_HISTORY_BYTES = 32 * 1024 * 1024
};

struct attempt *attempt_new(const struct tenant *tenant)
{
    struct attempt *attempt = malloc(sizeof(*attempt));
    if (!attempt)
        return NULL;
    *attempt = (struct attempt){ .created_ms = wall_ms(),
                                 .approval_ms = tenant->approval_ms,
                                 .save_by_us = NEVER };
    memcpy(attempt->tenant, tenant->name, sizeof(attempt->tenant));
    return attempt;
}

void attempt_free(struct attempt *attempt)
{
    if (!attempt)
        return;
    cordon_run_free(attempt->run);
    run_order_free(&attempt->order);
    buf_free(&attempt->request);
    buf_free(&attempt->events);
    buf_free(&attempt->failure);
    free(attempt);
}

struct answers {
    struct buf list; /* Of struct cordon_resolution, whose texts are its own. */
    bool is_unsettled;
};

static bool add_answer(const struct approval *approval, void *data)
{
    struct answers *answers = data;
    bool has_expired = span_is(approval->state, "expired");
    if (span_is(approval->state, "pending"))
        return true;
    /* To a script, a denial means that the call had no effect, and that it may try again. */
    answers->is_unsettled |= has_expired && span_is(approval->reason, "unknown-outcome");
    struct cordon_resolution answer = {
        span_copy(approval->interruption),
        !span_is(approval->state, "approved") ? CORDON_DENY
        : approval->value.len                 ? CORDON_RESOLVE
                                              : CORDON_APPROVE,
        span_copy(has_expired           ? span_of("nobody answered in time")
                  : approval->value.len ? approval->value
                                        : approval->note),
    };
    if (!answer.interruption_id || !answer.value || !buf_reserve(&answers->list, sizeof(answer)))
        abort();
    buf_add(&answers->list, &answer, sizeof(answer));
    return true;
}

static void answers_free(struct answers *answers)
{
    buf_each(&answers->list, struct cordon_resolution, answer) {
        free((char *)answer->interruption_id);
        free((char *)answer->value);
    }
    buf_free(&answers->list);
}

int attempt_begin(struct attempt *attempt, cordon_runtime *runtime, cordon_store *store,
                  const struct tools *tools, const char *tenant, const char *handle,
                  struct error *err)
{
    auto_with(answers_free) struct answers answers = { 0 };
    auto_buf struct buf functions = tools_for_tenant(tools, tenant);
    int rc =
        handle ? approvals_list(store,
                                &(struct approval_query){
                                    .run = attempt->id, .only_unapplied = true, .is_brief = true },
                                add_answer, &answers, err)
               : 0;
    if (rc < 0 || functions.failed)
        return rc ?: fail(err, -ENOMEM, "out of memory");
    if (answers.is_unsettled) {
        journal_fail(attempt, "RUN_ABORTED",
                     "Nobody said in time whether a call that was cut off had its effect.");
        return 0;
    }
    const struct run_order *order = &attempt->order;
    struct cordon_run_options options = {
        .source = buf_span(&order->source).data,
        .file_name = order->file_name.len ? order->file_name.data : NULL,
        .locale = order->locale.data,
        .time_zone = order->time_zone.data,
        .language = order->language,
        .source_type = order->source_type,
        .input = order->input.len ? order->input.data : NULL,
        .functions = buf_items(&functions, struct cordon_function),
        .function_count = buf_count(&functions, struct cordon_function),
        .limits = order->limits,
        .store = store,
        .max_age_ms = attempt->approval_ms + SLACK_MS,
        .audience = AUDIENCE,
        .context = attempt->tenant,
        .continuation = handle,
        .resolutions = buf_items(&answers.list, struct cordon_resolution),
        .resolution_count = buf_count(&answers.list, struct cordon_resolution),
        .data = attempt,
        .max_history_bytes = MIN(order->limits.memory_limit_bytes / HISTORY_DIVISOR + 1,
                                 (uint32_t)MAX_HISTORY_BYTES),
        .functions_may_be_missing = true,
    };
    struct cordon_error error;
    attempt->is_resume = handle;
    journal_note(attempt, handle ? "resumed" : "started", NULL);
    rc = cordon_run_start(runtime, &options, &attempt->run, &error);
    if (rc == -EINVAL)
        journal_fail(attempt, "RUN_ERROR", error.message);
    return rc < 0 && rc != -EINVAL ? fail(err, rc, "%s", error.message) : 0;
}
