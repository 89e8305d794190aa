#include "cli/settings.h"

#include "base/value_check.h"
#include "base/value_tags.h"

#define STRING(field) offsetof(struct settings, field), NULL

int resolutions_add(struct buf *resolutions, struct span id, enum cordon_decision decision,
                    const char *value, struct error *err)
{
    if (!buf_reserve(resolutions, sizeof(struct cordon_resolution)))
        return fail_memory(err);
    struct cordon_resolution added = { .interruption_id = id.len ? span_copy(id) : NULL,
                                       .decision = decision,
                                       .value = value ? strdup(value) : NULL };
    buf_add(resolutions, &added, sizeof(added));
    if ((id.len && !added.interruption_id) || (value && !added.value))
        return fail_memory(err);
    return 0;
}

void resolutions_clear(struct buf *resolutions)
{
    for (size_t i = 0; i < buf_count(resolutions, struct cordon_resolution); i++) {
        free((char *)buf_items(resolutions, struct cordon_resolution)[i].interruption_id);
        free((char *)buf_items(resolutions, struct cordon_resolution)[i].value);
    }
    buf_free(resolutions);
}

static int decide(struct settings *settings, struct span id, enum cordon_decision decision,
                  const char *value, struct error *err)
{
    /* An unset shell variable must not turn into "all". */
    if (id.len == 0)
        return fail(err, ERR_INVALID, "the interruption's id is empty");
    for (size_t i = 0; i < buf_count(&settings->resolutions, struct cordon_resolution); i++) {
        const char *other =
            buf_items(&settings->resolutions, struct cordon_resolution)[i].interruption_id;
        if (span_is(id, other ?: "all"))
            return fail(err, ERR_INVALID, "there is already a decision for %.*s", SPAN_ARGS(id));
    }
    return resolutions_add(&settings->resolutions, span_is(id, "all") ? span_of("") : id, decision,
                           value, err);
}

static int approve(void *settings, const char *id, struct error *err)
{
    return decide(settings, span_of(id), CORDON_APPROVE, NULL, err);
}

static int deny(void *settings, const char *id, struct error *err)
{
    return decide(settings, span_of(id), CORDON_DENY, NULL, err);
}

static int resolve(void *settings, const char *text, struct error *err)
{
    const char *equals = strchr(text, '=');
    if (!equals)
        return fail(err, ERR_INVALID, "expected ID=JSON");
    if (value_check(span_of(equals + 1), VALUE_MAX_DEPTH, err) < 0)
        return fail(err, ERR_INVALID, "the value is not valid JSON: %s", err->message);
    return decide(settings, (struct span){ text, (size_t)(equals - text) }, CORDON_RESOLVE,
                  equals + 1, err);
}

static int set_limit(struct settings *settings, const char *name, const char *text,
                     int (*parse)(const char *text, uint64_t *amount, struct error *err),
                     struct error *err)
{
    uint64_t amount;
    struct cordon_error error;
    int rc = parse(text, &amount, err);
    if (rc < 0)
        return rc;

    rc = cordon_limits_set(&settings->limits, name, amount, &error);
    return rc < 0 ? fail(err, ERR_INVALID, "%s", error.message) : 0;
}

static int set_timeout(void *settings, const char *text, struct error *err)
{
    return set_limit(settings, "timeoutMs", text, parse_duration_ms, err);
}

static int set_cpu_time(void *settings, const char *text, struct error *err)
{
    return set_limit(settings, "cpuTimeMs", text, parse_duration_ms, err);
}

static int set_memory(void *settings, const char *text, struct error *err)
{
    return set_limit(settings, "memoryLimitBytes", text, parse_size_bytes, err);
}

static int parse_count(const char *text, uint64_t *count, struct error *err)
{
    if (!text[0] || text[strspn(text, "0123456789")])
        return fail(err, ERR_INVALID, "\"%.100s\" is not a whole number", text);
    *count = strtoull(text, NULL, 10);
    return 0;
}

static int set_named_limit(void *settings, const char *text, struct error *err)
{
    const char *equals = strchr(text, '=');
    auto_free char *name = equals ? strndup(text, (size_t)(equals - text)) : NULL;
    if (!name)
        return fail(err, ERR_INVALID, "expected NAME=VALUE, like maxBridgeRequests=1000");
    return set_limit(settings, name, equals + 1,
                     strstr(name, "Bytes") ? parse_size_bytes : parse_count, err);
}

static int set_max_age(void *settings, const char *text, struct error *err)
{
    return parse_duration_ms(text, &((struct settings *)settings)->max_age_ms, err);
}

static int set_language(void *data, const char *text, struct error *err)
{
    struct settings *settings = data;
    if (strcmp(text, "js") == 0 || strcmp(text, "javascript") == 0)
        settings->language = CORDON_LANGUAGE_JAVASCRIPT;
    else if (strcmp(text, "ts") == 0 || strcmp(text, "typescript") == 0)
        settings->language = CORDON_LANGUAGE_TYPESCRIPT;
    else
        return fail(err, ERR_INVALID, "expected js or ts, not \"%.100s\"", text);
    return 0;
}

static int set_source_type(void *data, const char *text, struct error *err)
{
    struct settings *settings = data;
    if (strcmp(text, "function-body") == 0)
        settings->source_type = CORDON_SOURCE_FUNCTION_BODY;
    else if (strcmp(text, "module") == 0)
        settings->source_type = CORDON_SOURCE_MODULE;
    else
        return fail(err, ERR_INVALID, "expected function-body or module, not \"%.100s\"", text);
    return 0;
}

static const struct flag shared_flags[] = {
    { "--tools", "FILE", "The host functions that the script may call", STRING(tools) },
    { "--modules", "DIR", "Let the script import the files under this folder", STRING(modules) },
    { "--json", NULL, "Print the result as one JSON object, and never ask", STRING(json) },
    { "--no-prompt", NULL, "Pause without asking, even on a terminal", STRING(no_prompt) },
    { "--timeout", "TIME", "Wall time, not counting pauses (30s)", 0, set_timeout },
    { "--cpu-time", "TIME", "CPU time (as --timeout)", 0, set_cpu_time },
    { "--memory", "SIZE", "Memory (64M)", 0, set_memory },
    { "--limit", "NAME=VALUE", "Any other limit, such as maxBridgeRequests=1000", 0,
      set_named_limit },
    { "--max-age", "TIME", "How long a token lasts (7d, or 1h with --no-store)", 0, set_max_age },
    { "--audience", "TEXT", "Bind the token to this; a resume must give the same",
      STRING(audience) },
    { "--context", "TEXT", "The same, for the caller's tenant or user", STRING(context) },
    { "--no-store", NULL, "Keep the run in its token, encrypted with $CORDON_SECRET",
      STRING(no_store) },
    { "--reusable-tokens", NULL, "Do not record such a token as spent: a second use repeats calls",
      STRING(reusable_tokens) },
    { 0 },
};

static const struct flag run_flags[] = {
    { "-e", "SOURCE", "Run this text", STRING(source) },
    { "--input", "JSON|@FILE", "The value of the global `input`", STRING(input) },
    { "--language", "js|ts", "Instead of going by the file's name", 0, set_language },
    { "--source-type", "TYPE", "function-body (the default) or module", 0, set_source_type },
    { "--locale", "TAG", "The default for Intl and toLocaleString (en-US)", STRING(locale) },
    { "--time-zone", "NAME", "The script's time zone, such as Europe/Paris (UTC)",
      STRING(time_zone) },
    { 0 },
};

static const struct flag resume_flags[] = {
    { "--approve", "ID|all", "Make the call", 0, approve },
    { "--deny", "ID|all", "Reject the call in the script", 0, deny },
    { "--resolve", "ID=JSON", "Answer a tool's question, or give a lost result", 0, resolve },
    { 0 },
};

const struct syntax run_syntax = { "run",
                                   "FILE|-|-e SOURCE [OPTION]...",
                                   { run_flags, shared_flags } };
const struct syntax resume_syntax = { "resume",
                                      "TOKEN|@FILE --tools FILE [OPTION]...",
                                      { resume_flags, shared_flags } };
