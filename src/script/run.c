/* A run's options, its beginning and its release. */
#include "script/run.h"

#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "protocol/worker.h"
#include "script/api.h"
#include "script/limits.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/random.h>

enum {
    HOUR_MS = 3600 * 1000,
    MAX_LOCALE_BYTES = 100,
    WEEK_MS = 7 * 24 * HOUR_MS
};

static int check_options(const struct cordon_run_options *options, struct error *err)
{
    if (!is_unset(options->reserved) ||
        (options->module_loader && !is_unset(options->module_loader->reserved)))
        return fail(err, -EINVAL, "a reserved option is set");
    if (!options->source && !options->continuation)
        return fail(err, -EINVAL, "a run needs a source or a continuation");
    if (options->resolution_count && !options->continuation)
        return fail(err, -EINVAL, "resolutions need a continuation");
    if ((unsigned)options->language >= LANGUAGE_COUNT ||
        (unsigned)options->source_type >= SOURCE_TYPE_COUNT)
        return fail(err, -EINVAL, "unknown language or source type");
    struct span file_name = span_of(options->file_name);
    if (file_name.len > WIRE_MAX_NAME_BYTES || memchr(file_name.data, '\n', file_name.len))
        return fail(err, -EINVAL, "a file name is one line of at most %d bytes",
                    WIRE_MAX_NAME_BYTES);
    if (MAX(span_of(options->locale).len, span_of(options->time_zone).len) > MAX_LOCALE_BYTES)
        return fail(err, -EINVAL, "a locale or a time zone has at most %d bytes", MAX_LOCALE_BYTES);
    for (size_t i = 0; options->input && i < options->function_count; i++) {
        struct span name = span_of(options->functions[i].name);
        if (span_is(name, "input") || span_starts(name, "input."))
            return fail(err, -EINVAL, "host function \"%s\" would hide the input", name.data);
    }
    return limits_check(&options->limits, err);
}

static int copy_secrets(cordon_run *run, const struct cordon_secret *secrets, size_t count,
                        struct error *err)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (secrets[i].len < MIN_SECRET_BYTES)
            return fail(err, -EINVAL, "a secret must have at least %d bytes", MIN_SECRET_BYTES);
        total += secrets[i].len;
    }
    /* Reserved whole, so that no copy is left behind by a move. */
    for (size_t i = 0; i < count && buf_reserve(&run->secret_bytes, total); i++) {
        struct span copy = { run->secret_bytes.data + run->secret_bytes.len, secrets[i].len };
        buf_add(&run->secret_bytes, secrets[i].bytes, copy.len);
        buf_add(&run->secrets, &copy, sizeof(copy));
        total -= copy.len;
    }
    return run->secret_bytes.failed || run->secrets.failed ? fail_memory(err) : 0;
}

static int check_input(const cordon_run *run, const char *input, struct error *err)
{
    struct cordon_limits limits = run->limits;
    limits_fill(&limits, NULL);
    if (strlen(input) > limits.max_host_function_output_bytes)
        return fail(err, -EINVAL,
                    "the input exceeds the %u byte size limit (maxHostFunctionOutputBytes)",
                    limits.max_host_function_output_bytes);
    int rc = value_check(span_of(input), limits.max_value_depth, err);
    return rc == -EBADMSG ? fail(err, -EINVAL, "the input is not valid JSON: %s", err->message)
                          : rc;
}

static int copy_options(cordon_run *run, const struct cordon_run_options *options,
                        struct error *err)
{
    run->limits = options->limits;
    run->max_age_ms = options->max_age_ms;
    run->max_history_bytes = options->max_history_bytes ?: UINT64_MAX;
    run->used_functions_may_be_missing = options->functions_may_be_missing;
    run->store = options->store;
    run->has_reusable_tokens = options->reusable_tokens;
    if (!options->store && options->secret_count)
        run->pause_token = PAUSE_GIVES_SEALED_LEDGER;
    run->data = options->data;
    if (options->module_loader)
        run->loader = (struct function){ .flags = CORDON_SYNC | CORDON_IDEMPOTENT,
                                         .handler = options->module_loader->handler,
                                         .data = options->module_loader->data };
    int rc = check_options(options, err);
    if (rc == 0 && options->input && !options->continuation)
        rc = check_input(run, options->input, err);
    if (rc == 0)
        rc = functions_copy(&run->functions, options->functions, options->function_count, err);
    if (rc == 0)
        rc = copy_secrets(run, options->secrets, options->secret_count, err);
    if (rc == 0)
        rc = resolutions_copy(run, options->resolutions, options->resolution_count, err);
    return rc;
}

int run_new(const struct cordon_run_options *options, cordon_run **out, struct error *err)
{
    cordon_run *run = calloc(1, sizeof(*run));
    if (!run)
        return fail_memory(err);
    ledger_init(&run->ledger);
    run->claim = -1;
    run->timer_due_us = NEVER;
    run->clock_stop_us = NEVER;
    run->next_retry_us = NEVER;

    int rc = copy_options(run, options, err);
    if (rc < 0)
        run_destroy(run);
    else
        *out = run;
    return rc;
}

static uint8_t loader_kind(const struct cordon_module_loader *loader)
{
    if (!loader)
        return LOADER_NONE;
    return loader->resolves ? LOADER_RESOLVES : LOADER_LOADS;
}

/* It borrows from the options. */
static struct spec spec_from(const cordon_run *run, const struct cordon_run_options *options)
{
    const struct cordon_module_loader *loader = options->module_loader;
    return (struct spec){
        .language = (uint8_t)options->language,
        .source_type = (uint8_t)options->source_type,
        .loader = loader_kind(loader),
        .file_name = span_of(options->file_name),
        .source =
            options->source && options->source_len && options->source_len != CORDON_NUL_TERMINATED
                ? (struct span){ options->source, options->source_len }
                : span_of(options->source),
        .input = span_of(options->input),
        .functions = buf_span(&run->functions.list),
        .loader_identity = span_of(loader ? loader->identity : NULL),
        .audience = span_of(options->audience),
        .context = span_of(options->context),
        .locale = span_of(options->locale),
        .time_zone = span_of(options->time_zone),
    };
}

const char *run_check_source(const cordon_run *run, struct span name, struct span source,
                             struct error *err)
{
    if (source.len > run->limits.max_source_bytes) {
        error_format(err, 0, "%.*s exceeds the %u byte size limit (maxSourceBytes).",
                     SPAN_ARGS(name), run->limits.max_source_bytes);
        return CODE_SOURCE_TOO_LARGE;
    }
    return text_check_utf8(name, source, err) < 0 ? CODE_USER_SOURCE : NULL;
}

static void begin_new(cordon_run *run, struct spec spec)
{
    limits_fill(&run->limits, NULL);
    if (!run->max_age_ms)
        run->max_age_ms = run->pause_token == PAUSE_GIVES_SEALED_LEDGER ? HOUR_MS : WEEK_MS;
    struct error err;
    const char *code = run_check_source(
        run, spec.file_name.len ? spec.file_name : span_of("The source"), spec.source, &err);
    if (code) {
        run_fail(run, code, "%s", err.message);
        return;
    }

    uint8_t random[RUN_ID_BYTES + SEED_BYTES];
    if (getentropy(random, sizeof(random)) < 0) {
        run_stop(run, CODE_ERROR, "The system gave no random bytes.");
        return;
    }
    memcpy(spec.id, random, RUN_ID_BYTES);
    memcpy(spec.seed, random + RUN_ID_BYTES, SEED_BYTES);
    spec.started_ms = wall_ms();
    spec.max_age_ms = run->max_age_ms;
    spec.limits = run->limits;
    run->ledger.spec = spec;
    if (!spec_own(&run->ledger.spec) ||
        functions_grant(&run->functions, spec.functions, &err) < 0) {
        run_out_of_memory(run);
        return;
    }
    memcpy(run->handle.run_id, spec.id, RUN_ID_BYTES);
    hex_encode(run->id, spec.id, RUN_ID_BYTES);
    run_send_start(run);
    run_replay_next(run);
}

void run_begin(cordon_run *run, const struct cordon_run_options *options)
{
    struct spec spec = spec_from(run, options);
    if (!options->continuation) {
        begin_new(run, spec);
        return;
    }
    run->offered = spec;
    run->source_offered = options->source;
    if (spec_own(&run->offered))
        resume_begin(run, span_of(options->continuation));
    else
        run_out_of_memory(run);
}

bool run_record(cordon_run *run, const struct record *record)
{
    if (run->phase == RUN_ENDED)
        return false;
    /* No outcome is refused, since its call has had its effect. */
    if ((record->type == RECORD_CALL || record->type == RECORD_STARTED) &&
        run->ledger.text_bytes > run->max_history_bytes) {
        run_fail(run, CODE_BRIDGE_LIMIT,
                 "The arguments and results of the run's calls exceed %" PRIu64 " bytes in all.",
                 run->max_history_bytes);
        return false;
    }
    int rc = ledger_append(&run->ledger, record);
    if (rc == -ENOMEM)
        run_out_of_memory(run);
    else if (rc < 0)
        run_fail(run, CODE_PROTOCOL, "The worker made a malformed request.");
    return rc == 0;
}

void run_adopt_call(cordon_run *run, cordon_call *call)
{
    call->run = run;
    call->function = call->request->kind >= CALL_RESOLVE
                         ? &run->loader
                         : functions_find(&run->functions, call->request->text[TEXT_NAME]);
}

void run_destroy(cordon_run *run)
{
    run_lock_release(&run->claim);
    ledger_free(&run->ledger);
    functions_free(&run->functions);
    spec_free(&run->offered);
    resolutions_free(run);
    if (run->secret_bytes.data)
        explicit_bzero(run->secret_bytes.data, run->secret_bytes.len);
    buf_each(&run->logs, struct cordon_log, log)
        free((char *)log->text);

    struct buf *buffers[] = { &run->secret_bytes, &run->secrets,       &run->to_worker,
                              &run->from_worker,  &run->handle_text,   &run->token,
                              &run->logs,         &run->interruptions, &run->already_resolved,
                              &run->json,         &run->sealed_ledger };
    for (size_t i = 0; i < ARRAY_LEN(buffers); i++)
        buf_free(buffers[i]);
    free(run->failure);
    free(run);
}

void cordon_run_cancel(cordon_run *run)
{
    run_fail(run, CODE_ABORTED, ABORTED_MESSAGE);
    run->changed(run);
}

void cordon_run_suspend(cordon_run *run)
{
    run_suspend(run, CODE_ABORTED, ABORTED_MESSAGE);
    run->changed(run);
}

void *cordon_run_data(const cordon_run *run)
{
    return run->data;
}

const char *cordon_run_id(const cordon_run *run)
{
    return run->id;
}

const char *cordon_version(void)
{
    return CORDON_VERSION;
}
