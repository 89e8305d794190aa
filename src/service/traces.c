#include "service/traces.h"

#include "base/text.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/random.h>
#include <time.h>

enum {
    /* Under the 4 MiB that collectors take by default. */
    MAX_WAITING_BYTES = 3 * 1024 * 1024,
    MAX_TEXT_BYTES = 200
};

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2
};

/* The field numbers of opentelemetry/proto/trace/v1/trace.proto, and of what it imports. */
enum {
    EXPORT_RESOURCE_SPANS = 1,
    RESOURCE_SPANS_RESOURCE = 1,
    RESOURCE_SPANS_SCOPE_SPANS = 2,
    RESOURCE_ATTRIBUTES = 1,
    SCOPE_SPANS_SCOPE = 1,
    SCOPE_SPANS_SPANS = 2,
    SCOPE_NAME = 1,
    SPAN_TRACE_ID = 1,
    SPAN_ID = 2,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START_TIME = 7,
    SPAN_END_TIME = 8,
    SPAN_ATTRIBUTES = 9,
    SPAN_STATUS = 15,
    ATTRIBUTE_KEY = 1,
    ATTRIBUTE_VALUE = 2,
    VALUE_STRING = 1,
    VALUE_INTEGER = 3,
    STATUS_MESSAGE = 2,
    STATUS_CODE = 3
};

enum {
    KIND_INTERNAL = 1,
    STATUS_CODE_ERROR = 2
};

static atomic_bool is_enabled;
static atomic_uint_fast64_t dropped_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf ended; /* Fields of a ScopeSpans. */

static void add_varint(struct buf *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        buf_add_u8(out, (uint8_t)(number | 0x80));
    buf_add_u8(out, (uint8_t)number);
}

static void add_tag(struct buf *out, unsigned field, enum wire_type type)
{
    add_varint(out, field << 3 | type);
}

static void add_number(struct buf *out, unsigned field, uint64_t number)
{
    add_tag(out, field, WIRE_VARINT);
    add_varint(out, number);
}

static void add_bytes(struct buf *out, unsigned field, const void *bytes, size_t len)
{
    add_tag(out, field, WIRE_BYTES);
    add_varint(out, len);
    buf_add(out, bytes, len);
}

/* It frees the message. */
static void add_message(struct buf *out, unsigned field, struct buf *message)
{
    add_bytes(out, field, buf_span(message).data, message->len);
    out->failed |= message->failed;
    buf_free(message);
}

/* A collector refuses a whole request for one string that is not UTF-8. */
static void add_string(struct buf *out, unsigned field, struct span text)
{
    struct buf clean = { 0 };
    text_add_clean(&clean, utf8_cut(text, MAX_TEXT_BYTES));
    add_message(out, field, &clean);
}

static void add_time(struct buf *out, unsigned field)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    add_tag(out, field, WIRE_FIXED64);
    buf_add_u64(out, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
}

static void add_attribute(struct buf *out, unsigned field, const char *key, struct buf *value)
{
    struct buf attribute = { 0 };
    add_string(&attribute, ATTRIBUTE_KEY, span_of(key));
    add_message(&attribute, ATTRIBUTE_VALUE, value);
    add_message(out, field, &attribute);
}

static void add_text_attribute(struct buf *out, unsigned field, const char *key, const char *text)
{
    struct buf value = { 0 };
    add_string(&value, VALUE_STRING, span_of(text));
    add_attribute(out, field, key, &value);
}

void traces_enable(void)
{
    is_enabled = true;
}

void trace_context_ensure(struct trace_context *context)
{
    if (is_enabled && !trace_context_has_trace(context))
        context->is_left_out = getentropy(context->trace_id, sizeof(context->trace_id)) < 0;
}

struct trace_span trace_span_begin(const struct trace_context *parent, const char *name,
                                   struct span detail)
{
    struct trace_span span = { *parent };
    struct trace_context *own = &span.context;
    trace_context_ensure(own);
    if (!is_enabled || own->is_left_out || getentropy(own->span_id, sizeof(own->span_id)) < 0)
        return span;

    auto_buf struct buf title = { 0 };
    buf_printf(&title, "%s%s%.*s", name, detail.len ? " " : "", SPAN_ARGS(detail));
    add_bytes(&span.fields, SPAN_TRACE_ID, own->trace_id, sizeof(own->trace_id));
    add_bytes(&span.fields, SPAN_ID, own->span_id, sizeof(own->span_id));
    if (trace_context_has_span(parent))
        add_bytes(&span.fields, SPAN_PARENT_ID, parent->span_id, sizeof(parent->span_id));
    add_string(&span.fields, SPAN_NAME, buf_span(&title));
    add_number(&span.fields, SPAN_KIND, KIND_INTERNAL);
    add_time(&span.fields, SPAN_START_TIME);
    return span;
}

void trace_span_add_text(struct trace_span *span, const char *key, const char *text)
{
    if (trace_span_is_recorded(span))
        add_text_attribute(&span->fields, SPAN_ATTRIBUTES, key, text);
}

void trace_span_add_count(struct trace_span *span, const char *key, uint64_t count)
{
    struct buf value = { 0 };
    if (!trace_span_is_recorded(span))
        return;
    add_number(&value, VALUE_INTEGER, count);
    add_attribute(&span->fields, SPAN_ATTRIBUTES, key, &value);
}

void trace_span_end(struct trace_span *span, const char *error)
{
    auto_buf struct buf fields = span->fields;
    *span = (struct trace_span){ 0 };
    if (!fields.len)
        return;

    add_time(&fields, SPAN_END_TIME);
    if (error) {
        struct buf status = { 0 };
        add_string(&status, STATUS_MESSAGE, span_of(error));
        add_number(&status, STATUS_CODE, STATUS_CODE_ERROR);
        add_message(&fields, SPAN_STATUS, &status);
    }

    pthread_mutex_lock(&lock);
    if (fields.failed || ended.len + fields.len > MAX_WAITING_BYTES)
        dropped_count++;
    else
        add_message(&ended, SCOPE_SPANS_SPANS, &fields);
    pthread_mutex_unlock(&lock);
}

static bool has_name(struct span pairs, const char *wanted)
{
    for (const char *name; (name = strings_next(&pairs)); strings_next(&pairs))
        if (strcmp(name, wanted) == 0)
            return true;
    return false;
}

static void add_resource_attributes(struct buf *resource, struct span pairs)
{
    for (const char *name; (name = strings_next(&pairs));) {
        const char *value = strings_next(&pairs);
        if (!has_name(pairs, name))
            add_text_attribute(resource, RESOURCE_ATTRIBUTES, name, value);
    }
}

void traces_take(struct span resource_attributes, struct buf *request)
{
    pthread_mutex_lock(&lock);
    auto_buf struct buf scope_spans = ended;
    ended = (struct buf){ 0 };
    pthread_mutex_unlock(&lock);
    if (!scope_spans.len)
        return;

    struct buf scope = { 0 }, resource = { 0 }, resource_spans = { 0 };
    add_string(&scope, SCOPE_NAME, span_of("cordon"));
    add_message(&scope_spans, SCOPE_SPANS_SCOPE, &scope);
    add_resource_attributes(&resource, resource_attributes);
    add_message(&resource_spans, RESOURCE_SPANS_RESOURCE, &resource);
    add_message(&resource_spans, RESOURCE_SPANS_SCOPE_SPANS, &scope_spans);
    add_message(request, EXPORT_RESOURCE_SPANS, &resource_spans);
}

uint64_t traces_dropped_count(void)
{
    return dropped_count;
}
