#include "server/runs/order.h"

#include "base/fields.h"
#include "base/text.h"
#include "base/value_check.h"
#include "script/limits.h"

#include <errno.h>
#include <inttypes.h>

enum {
    MAX_SOURCE_BYTES = 256 * 1024,
    MAX_FILE_NAME_BYTES = 200,
    MAX_LOCALE_BYTES = 100,
    MAX_CALLS = 10000
};

static int read_limits(const struct field *field, struct cordon_limits *limits, struct error *err)
{
    auto_buf struct buf name = { 0 };
    struct field rest = *field, value;
    int rc = field_check_object(field, NULL, err);
    while (rc == 0 && field_next_member(&rest, &name, &value)) {
        struct cordon_error error;
        uint64_t number = 0;
        rc = field_require(&value, err) ?: field_number(&value, 1, INT32_MAX, &number, err);
        if (rc == 0 &&
            cordon_limits_set(limits, text_is_plain(buf_span(&name)) ? buf_span(&name).data : "",
                              number, &error) < 0)
            rc = fail(err, -EINVAL, "limits: %s", error.message);
    }
    return rc;
}

static int read_choice(const struct field *field, const char *first, const char *second,
                       int *number, struct error *err)
{
    char text[16] = "";
    if (!field_is_set(field))
        return 0;
    field_copy(field, text, sizeof(text), err);
    *number = strcmp(text, first) == 0 ? 1 : strcmp(text, second) == 0 ? 2 : 0;
    return *number ? 0 : field_refuse(field, err, "must be \"%s\" or \"%s\"", first, second);
}

static void fill_limits(struct cordon_limits *limits, const struct tenant *tenant)
{
    struct cordon_limits usual = { 0 };
    limits_fill(&usual, NULL);
    usual.timeout_ms = (uint32_t)MIN((uint64_t)usual.timeout_ms, tenant->max_run_ms);
    usual.memory_limit_bytes =
        (uint32_t)MIN((uint64_t)usual.memory_limit_bytes, tenant->max_memory_bytes);
    limits_fill(limits, &usual);
}

int run_order_read(struct span json, const struct tenant *tenant, struct run_order *out,
                   struct error *err)
{
    struct field body = { json };
    int language = 0, source_type = 0;
    *out = (struct run_order){ .waits = true };
    buf_add_span(&out->input, field_of(&body, "input").json);
    int rc = field_check_object(&body, "source input limits language sourceType fileName locale timeZone wait", err)
                 ?: field_require(MEMBER(&body, "source"), err)
                 ?: field_text(MEMBER(&body, "source"), MAX_SOURCE_BYTES, &out->source, err)
                 ?: field_text(MEMBER(&body, "fileName"), MAX_FILE_NAME_BYTES, &out->file_name, err)
                 ?: field_text(MEMBER(&body, "locale"), MAX_LOCALE_BYTES, &out->locale, err)
                 ?: field_text(MEMBER(&body, "timeZone"), MAX_LOCALE_BYTES, &out->time_zone, err)
                 ?: read_choice(MEMBER(&body, "language"), "js", "ts", &language, err)
                 ?: read_choice(MEMBER(&body, "sourceType"), "function-body", "module", &source_type, err)
                 ?: read_limits(MEMBER(&body, "limits"), &out->limits, err)
                 ?: field_flag(MEMBER(&body, "wait"), &out->waits, err);
    out->language = (enum cordon_language)language;
    out->source_type = source_type == 2 ? CORDON_SOURCE_MODULE : CORDON_SOURCE_FUNCTION_BODY;
    fill_limits(&out->limits, tenant);
    return rc == 0 && out->input.failed ? fail(err, -ENOMEM, "out of memory") : rc;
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
            return fail(err, -EINVAL, "limits.%s can be at most %" PRIu32 " here", limit->name,
                        limit_value(&most, limit));
    return 0;
}

int run_order_check(const struct run_order *order, const struct tenant *tenant, struct error *err)
{
    const struct cordon_limits *limits = &order->limits;
    if (memchr(buf_span(&order->file_name).data, '\n', order->file_name.len))
        return fail(err, -EINVAL, "fileName must be one line");
    if (order->input.len > limits->max_host_function_output_bytes)
        return fail(err, -EINVAL, "input exceeds %" PRIu32 " bytes (maxHostFunctionOutputBytes)",
                    limits->max_host_function_output_bytes);
    int rc =
        order->input.len ? value_check(buf_span(&order->input), limits->max_value_depth, err) : 0;
    return rc == -EBADMSG ? fail(err, -EINVAL, "input is not valid: %s", err->message) : rc ?: check_limits(limits, tenant, err);
}

void run_order_free(struct run_order *order)
{
    buf_free(&order->source);
    buf_free(&order->input);
    buf_free(&order->file_name);
    buf_free(&order->locale);
    buf_free(&order->time_zone);
}
