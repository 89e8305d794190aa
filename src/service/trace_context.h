/* A place in a trace, as W3C Trace Context passes it on. */
#pragma once

#include "base/buf.h"

/* Zero is none. With a trace and no span, whatever is under it is a root of that trace. */
struct trace_context {
    uint8_t trace_id[16], span_id[8];
    bool is_left_out; /* Whoever began the trace does not record it. */
};

struct traceparent {
    char text[sizeof("00--") + 32 + 16 + sizeof("-01") - 1];
};

/* From the header `traceparent`. None, as the standard asks, if that is not valid. */
struct trace_context trace_context_from_header(struct span text);

/* The same form for the store, where a span of zeros is allowed. Empty for none. */
struct traceparent trace_context_encode(const struct trace_context *context);
struct trace_context trace_context_decode(struct span text);

bool trace_context_has_trace(const struct trace_context *context);
bool trace_context_has_span(const struct trace_context *context);
