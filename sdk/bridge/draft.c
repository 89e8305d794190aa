#include "bridge/draft.h"

#include "bridge/context.h"

#include <errno.h>
#include <stdio.h>

void draft_free(struct draft *draft)
{
    buf_free(&draft->functions);
    buf_free(&draft->secrets);
    buf_free(&draft->resolutions);
    buf_free(&draft->context);
    *draft = (struct draft){ 0 };
}

uint64_t draft_number(struct span field)
{
    bool is_digits = field.len && strspn(field.data, "0123456789") == field.len;
    return is_digits ? strtoull(field.data, NULL, 10) : UINT64_MAX;
}

static void note_error(struct draft *draft, const char *what, const char *problem)
{
    if (!draft->error.message[0])
        snprintf(draft->error.message, sizeof(draft->error.message), "%.100s %.400s", what,
                 problem);
}

/* Refuses a NUL. The library would stop there, and could take two audiences for the same one. */
static const char *whole_text(struct draft *draft, const char *what, struct span field)
{
    if (field.data && strlen(field.data) != field.len)
        note_error(draft, what, "contains a NUL character");
    return field.data;
}

void draft_option(struct draft *draft, const struct span *fields)
{
    struct cordon_run_options *options = &draft->options;
    const struct {
        const char *name;
        const char **place;
    } texts[] = {
        { "input", &options->input },
        { "fileName", &options->file_name },
        { "locale", &options->locale },
        { "timeZone", &options->time_zone },
        { "audience", &options->audience },
        { "continuation", &options->continuation },
        { "loaderIdentity", &draft->loader.identity },
    };
    struct span name = fields[0], value = fields[1];
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        if (span_is(name, texts[i].name)) {
            *texts[i].place = whole_text(draft, texts[i].name, value);
            return;
        }
    }
    if (span_is(name, "source")) {
        options->source = value.data;
        options->source_len = value.len;
    } else if (span_is(name, "context")) {
        struct error err;
        if (context_canonicalize(value, &draft->context, &err) < 0)
            note_error(draft, "the context cannot be used:", err.message);
        options->context = draft->context.data;
    } else if (span_is(name, "sourceType") && span_is(value, "module")) {
        options->source_type = CORDON_SOURCE_MODULE;
    } else if (span_is(name, "tokens") && span_is(value, "reusable")) {
        options->reusable_tokens = true;
    } else if (span_is(name, "maxAgeMs") && draft_number(value) - 1 < INT64_MAX) {
        options->max_age_ms = draft_number(value);
    } else {
        note_error(draft, name.data, "is not valid");
    }
}

void draft_limit(struct draft *draft, const struct span *fields)
{
    if (!draft->error.message[0])
        cordon_limits_set(&draft->options.limits, fields[0].data, draft_number(fields[1]),
                          &draft->error);
}

void draft_function(struct draft *draft, const struct span *fields)
{
    struct cordon_function function = { whole_text(draft, "a host function's name", fields[0]),
                                        (unsigned)draft_number(fields[1]) };
    buf_add(&draft->functions, &function, sizeof(function));
}

void draft_secret(struct draft *draft, const struct span *fields)
{
    struct cordon_secret secret = { fields[0].data, fields[0].len };
    buf_add(&draft->secrets, &secret, sizeof(secret));
}

/* Zero, which the library refuses, for any other name. */
static enum cordon_decision decision_named(struct span name)
{
    if (span_is(name, "approve"))
        return CORDON_APPROVE;
    if (span_is(name, "deny"))
        return CORDON_DENY;
    return span_is(name, "resolve") ? CORDON_RESOLVE : 0;
}

void draft_resolution(struct draft *draft, const struct span *fields)
{
    struct cordon_resolution resolution = { whole_text(draft, "an interruption's id", fields[0]),
                                            decision_named(fields[1]),
                                            whole_text(draft, "a reason", fields[2]) };
    buf_add(&draft->resolutions, &resolution, sizeof(resolution));
}

int draft_start(struct draft *draft, cordon_runtime *runtime, cordon_run **out)
{
    if (draft->error.message[0])
        return -EINVAL;
    if (draft->functions.failed || draft->secrets.failed || draft->resolutions.failed) {
        note_error(draft, "the host", "ran out of memory");
        return -ENOMEM;
    }
    struct cordon_run_options *options = &draft->options;
    options->functions = buf_items(&draft->functions, struct cordon_function);
    options->function_count = buf_count(&draft->functions, struct cordon_function);
    options->secrets = buf_items(&draft->secrets, struct cordon_secret);
    options->secret_count = buf_count(&draft->secrets, struct cordon_secret);
    options->resolutions = buf_items(&draft->resolutions, struct cordon_resolution);
    options->resolution_count = buf_count(&draft->resolutions, struct cordon_resolution);
    draft->loader.resolves = true;
    options->module_loader = draft->loader.identity ? &draft->loader : NULL;
    return cordon_run_start(runtime, options, out, &draft->error);
}
