#include "service/trace_context.h"

#include "base/text.h"

#include <stdio.h>

enum {
    SAMPLED = 1,
    INVALID_VERSION = 0xff
};

static const struct trace_context none;

bool trace_context_has_trace(const struct trace_context *context)
{
    return memcmp(context->trace_id, none.trace_id, sizeof(none.trace_id)) != 0;
}

bool trace_context_has_span(const struct trace_context *context)
{
    return memcmp(context->span_id, none.span_id, sizeof(none.span_id)) != 0;
}

/* Takes a field of exactly this many bytes, in lower-case hex. */
static bool take_field(struct span *rest, uint8_t *out, size_t count)
{
    static const char digits[] = "0123456789abcdef";
    struct span field;
    span_cut(rest, '-', &field);
    if (field.len != 2 * count)
        return false;

    for (size_t i = 0; i < field.len; i++) {
        const char *digit = memchr(digits, field.data[i], sizeof(digits) - 1);
        if (!digit)
            return false;
        out[i / 2] = (uint8_t)(out[i / 2] << 4 | (digit - digits));
    }
    return true;
}

struct trace_context trace_context_decode(struct span text)
{
    struct trace_context context = { 0 };
    struct span rest = text;
    uint8_t version = 0, flags = 0;
    if (!take_field(&rest, &version, 1) ||
        !take_field(&rest, context.trace_id, sizeof(context.trace_id)) ||
        !take_field(&rest, context.span_id, sizeof(context.span_id)) ||
        !take_field(&rest, &flags, 1))
        return none;

    /* Only a later version may have more fields. */
    bool is_too_long = version == 0 && text.len >= sizeof(struct traceparent);
    if (version == INVALID_VERSION || is_too_long || !trace_context_has_trace(&context))
        return none;
    context.is_left_out = !(flags & SAMPLED);
    return context;
}

struct trace_context trace_context_from_header(struct span text)
{
    struct trace_context context = trace_context_decode(text);
    return trace_context_has_span(&context) ? context : none;
}

struct traceparent trace_context_encode(const struct trace_context *context)
{
    struct traceparent out = { "" };
    char trace[2 * sizeof(context->trace_id) + 1], span[2 * sizeof(context->span_id) + 1];
    if (!trace_context_has_trace(context))
        return out;

    hex_encode(trace, context->trace_id, sizeof(context->trace_id));
    hex_encode(span, context->span_id, sizeof(context->span_id));
    snprintf(out.text, sizeof(out.text), "00-%s-%s-0%d", trace, span, !context->is_left_out);
    return out;
}
