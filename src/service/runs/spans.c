/* The trace of a run: a span for each attempt, and under that one for each call. */
#include "script/result_json.h"
#include "service/runs/attempt.h"

struct call_span {
    uint32_t call;
    struct trace_span span;
};

void spans_begin_attempt(struct attempt *attempt)
{
    attempt->span = trace_span_begin(&attempt->trace, "run", span_of(""));
    trace_span_add_text(&attempt->span, "cordon.tenant", attempt->tenant);
    trace_span_add_text(&attempt->span, "cordon.run.id", attempt->id);
}

void spans_begin_call(struct attempt *attempt, const struct cordon_call_info *call)
{
    if (!trace_span_is_recorded(&attempt->span) ||
        !buf_reserve(&attempt->call_spans, sizeof(struct call_span)))
        return;

    struct call_span begun = { call->index, trace_span_begin(&attempt->span.context, "call",
                                                             span_of(call->name)) };
    trace_span_add_text(&begun.span, "cordon.tenant", attempt->tenant);
    trace_span_add_count(&begun.span, "cordon.call.index", call->index);
    buf_add(&attempt->call_spans, &begun, sizeof(begun));
}

void spans_end_call(struct attempt *attempt, const struct cordon_call_info *call)
{
    struct buf *spans = &attempt->call_spans;
    buf_each(spans, struct call_span, begun) {
        if (begun->call != call->index)
            continue;
        trace_span_add_text(&begun->span, "cordon.call.status", call_statuses[call->status]);
        trace_span_end(&begun->span, call->error_code);
        *begun = buf_items(spans, struct call_span)[buf_count(spans, struct call_span) - 1];
        buf_truncate(spans, spans->len - sizeof(*begun));
        return;
    }
}

void spans_end_attempt(struct attempt *attempt)
{
    buf_each(&attempt->call_spans, struct call_span, begun)
        trace_span_end(&begun->span, "it was cut off");
    buf_free(&attempt->call_spans);

    const struct cordon_result *result = attempt->run ? cordon_run_result(attempt->run) : NULL;
    const char *error = result ? result->error_code : "it was cut off";
    trace_span_add_text(&attempt->span, "cordon.run.status",
                        run_state_name(attempt->outcome.state));
    trace_span_end(&attempt->span, error);
}
