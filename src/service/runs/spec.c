#include "service/runs/spec.h"

#include "base/json.h"
#include "base/text.h"
#include "base/value_check.h"
#include "script/limits.h"

#include <inttypes.h>

enum {
    MAX_FILE_NAME_BYTES = 200,
    MAX_LOCALE_BYTES = 100,
    MAX_CALLS = 10000
};

static int read_limit(struct span name, const struct field *value, struct cordon_limits *limits,
                      struct error *err)
{
    uint64_t number = 0;
    int rc = field_require(value, err);
    if (rc == 0)
        rc = field_number(value, 1, INT32_MAX, &number, err);
    if (rc < 0)
        return rc;

    struct cordon_error error;
    if (cordon_limits_set(limits, text_is_plain(name) ? name.data : "", number, &error) < 0)
        return fail(err, ERR_INVALID, "limits: %s", error.message);
    return 0;
}

static int read_limits(const struct field *object, const struct member *member, void *limits,
                       struct error *err)
{
    auto_buf struct buf name = { 0 };
    struct field rest = *object, value;
    int rc = field_check_object(object, NULL, err);
    while (rc == 0 && field_next_member(&rest, &name, &value))
        rc = read_limit(buf_span(&name), &value, limits, err);
    return rc;
}

static int read_input(const struct field *value, const struct member *member, void *place,
                      struct error *err)
{
    struct buf *input = place;
    buf_add_span(input, value->json);
    return input->failed ? fail_memory(err) : 0;
}

const struct member run_spec_members[] = {
    { "source", TEXT_AT(struct run_spec, source, MAX_RUN_SOURCE_BYTES), .is_required = true },
    { "input", read_input, offsetof(struct run_spec, input), .takes_null = true },
    { "limits", read_limits, offsetof(struct run_spec, limits) },
    { "language", CHOICE_AT(struct run_spec, language, CORDON_LANGUAGE_JAVASCRIPT, "js ts") },
    { "sourceType", CHOICE_AT(struct run_spec, source_type, CORDON_SOURCE_FUNCTION_BODY,
                              "function-body module") },
    { "fileName", TEXT_AT(struct run_spec, file_name, MAX_FILE_NAME_BYTES) },
    { "locale", TEXT_AT(struct run_spec, locale, MAX_LOCALE_BYTES) },
    { "timeZone", TEXT_AT(struct run_spec, time_zone, MAX_LOCALE_BYTES) },
    { 0 },
};

/* An earlier version stored a request as it came, with members that are no part of a spec. */
int run_spec_decode(struct span json, struct run_spec *out, struct error *err)
{
    *out = RUN_SPEC_DEFAULTS;
    return members_read_known(&(struct field){ json }, run_spec_members, out, err);
}

static void encode_limits(const struct cordon_limits *limits, struct buf *json)
{
    json_add_raw_member(json, "limits", span_of("{"));
    for (const struct limit *limit = limit_table; limit < limit_table + LIMIT_COUNT; limit++)
        if (limit_value(limits, limit))
            json_add_count_member(json, limit->name, limit_value(limits, limit));
    buf_add_char(json, '}');
}

void run_spec_encode(const struct run_spec *spec, struct buf *json)
{
    buf_add_str(json, "{\"source\":");
    json_add_string(json, buf_span(&spec->source));
    json_add_raw_member(json, "input", buf_span(&spec->input));
    encode_limits(&spec->limits, json);
    if (spec->language)
        json_add_text_member(json, "language",
                             spec->language == CORDON_LANGUAGE_JAVASCRIPT ? "js" : "ts");
    if (spec->source_type == CORDON_SOURCE_MODULE)
        json_add_text_member(json, "sourceType", "module");
    json_add_span_member(json, "fileName", buf_span(&spec->file_name));
    json_add_text_member(json, "locale", spec->locale.data);
    json_add_text_member(json, "timeZone", spec->time_zone.data);
    buf_add_char(json, '}');
}

struct cordon_limits run_spec_limits(const struct run_spec *spec, const struct tenant *tenant)
{
    struct cordon_limits usual = { 0 }, limits = spec->limits;
    limits_fill(&usual, NULL);
    usual.timeout_ms = (uint32_t)MIN((uint64_t)usual.timeout_ms, tenant->max_run_ms);
    limits_fill(&limits, &usual);
    /* Or one whose quota has shrunk would wait for good, and all those behind it. */
    limits.memory_limit_bytes =
        (uint32_t)MIN((uint64_t)limits.memory_limit_bytes, tenant->max_memory_bytes);
    return limits;
}

static int check_limits(const struct cordon_limits *limits, const struct tenant *tenant,
                        struct error *err)
{
    struct cordon_limits most = {
        .timeout_ms = (uint32_t)MIN(tenant->max_run_ms, (uint64_t)INT32_MAX),
        .cpu_time_ms = INT32_MAX,
        .memory_limit_bytes = (uint32_t)MIN(tenant->max_memory_bytes, (uint64_t)INT32_MAX),
        .max_bridge_requests = MAX_CALLS,
    };
    limits_fill(&most, NULL);
    for (const struct limit *limit = limit_table; limit < limit_table + LIMIT_COUNT; limit++)
        if (limit_value(limits, limit) > limit_value(&most, limit))
            return fail(err, ERR_INVALID, "limits.%s can be at most %" PRIu32 " here", limit->name,
                        limit_value(&most, limit));
    return 0;
}

int run_spec_check(const struct run_spec *spec, const struct tenant *tenant, struct error *err)
{
    struct cordon_limits limits = run_spec_limits(spec, tenant);
    if (memchr(buf_span(&spec->file_name).data, '\n', spec->file_name.len))
        return fail(err, ERR_INVALID, "fileName must be one line");
    if (spec->input.len > limits.max_host_function_output_bytes)
        return fail(err, ERR_INVALID,
                    "input exceeds %" PRIu32 " bytes (maxHostFunctionOutputBytes)",
                    limits.max_host_function_output_bytes);

    int rc = spec->input.len ? value_check(buf_span(&spec->input), limits.max_value_depth, err) : 0;
    if (rc == -EBADMSG)
        return fail(err, ERR_INVALID, "input is not valid: %s", err->message);
    if (rc < 0)
        return rc;
    return check_limits(&spec->limits, tenant, err);
}

void run_spec_free(struct run_spec *spec)
{
    buf_free(&spec->source);
    buf_free(&spec->input);
    buf_free(&spec->file_name);
    buf_free(&spec->locale);
    buf_free(&spec->time_zone);
}
