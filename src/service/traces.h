/*
 * Spans of runs, calls and commands, in OTLP's protocol buffers. A span has names, ids and
 * outcomes, and never a source, an argument or a result.
 */
#pragma once

#include "service/trace_context.h"

/* Zero is one that is not recorded, and every call passes over that. */
struct trace_span {
    struct trace_context context; /* For its children. */
    struct buf fields;
};

/* From then on this process records spans. Someone must take them. */
void traces_enable(void);

/* Gives a context that has no trace a new one, if spans are recorded. */
void trace_context_ensure(struct trace_context *context);

/* `name` and `detail` are joined by a space, unless the second is empty. */
struct trace_span trace_span_begin(const struct trace_context *parent, const char *name,
                                   struct span detail);

static inline bool trace_span_is_recorded(const struct trace_span *span)
{
    return span->fields.len;
}

void trace_span_add_text(struct trace_span *span, const char *key, const char *text);
void trace_span_add_count(struct trace_span *span, const char *key, uint64_t count);

/* `error` is NULL for a success. The span is zero afterwards. */
void trace_span_end(struct trace_span *span, const char *error);

/*
 * Moves what has ended into an ExportTraceServiceRequest, which stays empty if there is nothing.
 * The attributes are names and values in turn, each with its NUL. A name's last value counts.
 */
void traces_take(struct span resource_attributes, struct buf *request);

/* How many there was no room for. */
uint64_t traces_dropped_count(void);
