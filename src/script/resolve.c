/*
 * Applies a resume's resolutions, which are people's decisions. A decision counts only for an
 * interruption that was shown: it names the id, or it says "all" and the interruption was waiting
 * when the caller's token was issued. So repeating a command can never approve something that came
 * up after it was first given.
 */
#include "base/value_check.h"
#include "base/value_text.h"
#include "script/api.h"
#include "script/run.h"

#include <errno.h>

#define SHORT_ID_PREFIX "interrupt-"

int resolutions_copy(cordon_run *run, const struct cordon_resolution *given, size_t count,
                     struct error *err)
{
    bool any_for_all = false;
    for (; count; count--, given++) {
        if (given->decision < CORDON_APPROVE || given->decision > CORDON_RESOLVE ||
            !is_unset(given->reserved))
            return fail(err, -EINVAL, "a resolution has an unknown decision");
        if (given->decision == CORDON_RESOLVE && !given->value)
            return fail(err, -EINVAL, "CORDON_RESOLVE needs a value");
        if (!given->interruption_id && any_for_all)
            return fail(err, -EINVAL, "only one resolution can be for all interruptions");
        any_for_all |= !given->interruption_id;

        if (!buf_reserve(&run->resolutions, sizeof(struct resolution)))
            return fail_memory(err);
        struct resolution copy = { given->interruption_id ? strdup(given->interruption_id) : NULL,
                                   given->value ? strdup(given->value) : NULL, given->decision };
        buf_add(&run->resolutions, &copy, sizeof(copy));
        if ((given->interruption_id && !copy.id) || (given->value && !copy.value))
            return fail_memory(err);
    }
    return 0;
}

void resolutions_free(cordon_run *run)
{
    buf_each(&run->resolutions, struct resolution, resolution) {
        free(resolution->id);
        free(resolution->value);
    }
    buf_free(&run->resolutions);
}

static int check_value(const cordon_call *call, const char *value, struct error *err)
{
    const struct cordon_limits *limits = &call->run->limits;
    if (call->interruption->kind == CORDON_INTERRUPTION_APPROVAL) {
        if (strcmp(value, "true") != 0 && strcmp(value, "false") != 0)
            return fail(err, -EINVAL, "%s is an approval, which takes only true or false",
                        call->interruption_id);
        return 0;
    }
    if (strlen(value) > limits->max_host_function_output_bytes)
        return fail(err, -EINVAL,
                    "the value for %s exceeds the %u byte size limit (maxHostFunctionOutputBytes)",
                    call->interruption_id, limits->max_host_function_output_bytes);
    int rc = value_check(span_of(value), limits->max_value_depth, err);
    return rc == -EBADMSG ? fail(err, rc, "the value for %s is not valid JSON: %s",
                                 call->interruption_id, err->message)
                          : rc;
}

/* Returns 1 if it decides the call, and 0 if that interruption of it is already past. */
static int assign(cordon_call *call, uint32_t interruption, const struct resolution *resolution,
                  struct error *err)
{
    cordon_run *run = call->run;
    call->named_by_resolution = true;
    if (call->state != CALL_INTERRUPTED || interruption != call->interruption_count ||
        run->ledger.end) {
        buf_add(&run->already_resolved, &call, sizeof(cordon_call *));
        return run->already_resolved.failed ? fail_memory(err) : 0;
    }
    int rc = resolution->decision == CORDON_RESOLVE ? check_value(call, resolution->value, err) : 0;
    call->decision = resolution;
    return rc < 0 ? rc : 1;
}

/* The call that an id names, with the number of its interruption, or else zero for that. */
static cordon_call *find_interruption(cordon_run *run, const char *id, uint32_t *nth)
{
    /* A short id is the same in every run and at every pause, so it never names an approval. */
    struct span digits = span_of(id);
    uint64_t index;
    if (run->sealed_ledger.len && span_starts(digits, SHORT_ID_PREFIX) &&
        text_to_count(span_skip(digits, strlen(SHORT_ID_PREFIX)), &index)) {
        cordon_call *call = ledger_call(&run->ledger, (uint32_t)index);
        *nth = call && call->covers_question ? call->covered_interruption : 0;
        return call;
    }

    char *rest, expected[INTERRUPTION_ID_SIZE] = "";
    cordon_call *call = ledger_call(&run->ledger, (uint32_t)strtoul(id, &rest, 10));
    uint32_t given = *rest ? (uint32_t)strtoul(rest + 1, NULL, 10) : 0;
    if (call && given >= 1 && given <= call->interruption_count &&
        (given < call->interruption_count || call->asked_in_pause <= run->ledger.pauses))
        interruption_id_format(expected, call, given);
    *nth = strcmp(expected, id) == 0 ? given : 0;
    return call;
}

static int match_by_id(cordon_run *run, const struct resolution *resolution, struct error *err)
{
    uint32_t interruption;
    cordon_call *call = find_interruption(run, resolution->id, &interruption);
    if (!call || !interruption)
        return fail(err, -EINVAL, "it has no interruption \"%.80s\"", resolution->id);
    if (call->named_by_resolution)
        return fail(err, -EINVAL, "interruption %s is resolved twice", resolution->id);
    return assign(call, interruption, resolution, err);
}

int resolutions_match(cordon_run *run, struct error *err)
{
    const struct resolution *for_all = NULL;
    int applicable = 0, rc = 0;
    for (size_t i = 0; rc >= 0 && i < buf_count(&run->resolutions, struct resolution); i++) {
        const struct resolution *resolution = &buf_items(&run->resolutions, struct resolution)[i];
        if (resolution->id)
            applicable += rc = match_by_id(run, resolution, err);
        else
            for_all = resolution;
    }
    for (uint32_t index = 1; for_all && rc >= 0 && index <= ledger_call_count(&run->ledger);
         index++) {
        cordon_call *call = ledger_call(&run->ledger, index);
        if (call->covered_interruption && !call->named_by_resolution)
            applicable += rc = assign(call, call->covered_interruption, for_all, err);
    }
    return rc < 0 ? rc : applicable;
}

static void decide(cordon_call *call, const struct resolution *resolution)
{
    enum cordon_interruption_kind kind = call->interruption->kind;
    enum cordon_decision decision = resolution->decision;
    struct span value = span_of(resolution->value);
    if (decision == CORDON_RESOLVE && kind == CORDON_INTERRUPTION_APPROVAL) {
        decision = span_is(value, "true") ? CORDON_APPROVE : CORDON_DENY;
        value = span_of("");
    }

    struct record resolved = { RECORD_RESOLVED, .call = call->index };
    if (kind == CORDON_INTERRUPTION_HOST && decision != CORDON_DENY)
        resolved.text[TEXT_VALUE] = decision == CORDON_APPROVE ? span_of("true") : value;
    if (!run_record(call->run, &resolved))
        return;

    if (decision == CORDON_DENY) {
        auto_buf struct buf message = { 0 };
        buf_printf(&message, "The call to %s was denied%s%s", call->request->text[TEXT_NAME].data,
                   value.len ? ": " : ".", value.data);
        if (message.failed)
            run_out_of_memory(call->run);
        call_reject(call, true, (struct cordon_failure){ NULL, message.data, CODE_CALL_DENIED });
    } else if (decision == CORDON_RESOLVE && kind == CORDON_INTERRUPTION_UNKNOWN_OUTCOME) {
        call_fulfil(call, value);
    }
}

/*
 * A script can catch a denial and call again. The person has just refused a second effect, so each
 * further call of that function is put to them first.
 */
static void guard_against_retry(const cordon_call *call)
{
    bool is_denied = call->outcome && call->outcome->type == RECORD_REJECTED && call->outcome->kind;
    if (is_denied && call->interruption &&
        call->interruption->kind == CORDON_INTERRUPTION_UNKNOWN_OUTCOME)
        functions_require_approval(&call->run->functions, call->request->text[TEXT_NAME]);
}

void resolutions_apply(cordon_run *run)
{
    for (uint32_t index = 1; index <= ledger_call_count(&run->ledger); index++) {
        cordon_call *call = ledger_call(&run->ledger, index);
        if (call->decision)
            decide(call, call->decision);
        else if (call->state == CALL_RUNNING)
            call_recover(call);
        else if (call->state == CALL_INTERRUPTED &&
                 call->interruption->kind == CORDON_INTERRUPTION_UNKNOWN_OUTCOME)
            run_stop_clock(run);
        guard_against_retry(call);
    }
    /* Before the script can see a decision, so that no later resume can take it back. */
    if (ledger_record_count(&run->ledger) > run->stored_records)
        run_save(run);
}
