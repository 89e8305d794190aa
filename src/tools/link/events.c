#include "tools/link/events.h"

#include "base/text.h"

enum {
    MAX_ID_BYTES = 4096
};

static void replace(struct buf *buf, struct span text)
{
    buf_truncate(buf, 0);
    buf_add_span(buf, text);
}

void events_restart(struct events *events)
{
    buf_truncate(&events->line, 0);
    buf_truncate(&events->type, 0);
    buf_truncate(&events->text, 0);
    events->has_id = false;
}

static void end_event(struct events *events)
{
    if (events->has_id)
        replace(&events->last_id, buf_span(&events->id));
    struct span text = text_trim(buf_span(&events->text));
    struct span type = events->type.len ? buf_span(&events->type) : span_of("message");
    if (text.len)
        events->on_event(events->data, type, text);
    events_restart(events);
}

static void end_line(struct events *events)
{
    struct span value = text_skip_bom(buf_span(&events->line)), name;
    if (!value.len) {
        end_event(events);
        return;
    }
    span_cut(&value, ':', &name);
    if (span_starts(value, " "))
        value = span_skip(value, 1);

    if (span_is(name, "data")) {
        buf_add_span(&events->text, value);
        buf_add_char(&events->text, '\n');
    } else if (span_is(name, "event")) {
        replace(&events->type, value);
    } else if (span_is(name, "retry")) {
        uint64_t retry_ms;
        if (span_to_number(value, UINT32_MAX, &retry_ms))
            events->retry_ms = retry_ms;
    } else if (span_is(name, "id") && value.len <= MAX_ID_BYTES && text_is_plain(value)) {
        replace(&events->id, value);
        events->has_id = true;
    }
    buf_truncate(&events->line, 0);
}

bool events_read(struct events *events, struct span bytes, size_t max_bytes)
{
    while (bytes.len) {
        if (events->follows_return && bytes.data[0] == '\n')
            bytes = span_skip(bytes, 1);
        size_t len = 0;
        while (len < bytes.len && bytes.data[len] != '\n' && bytes.data[len] != '\r')
            len++;
        buf_add(&events->line, bytes.data, len);
        if (events->line.failed || events->text.failed ||
            events->line.len + events->text.len > max_bytes)
            return false;
        events->follows_return = len < bytes.len && bytes.data[len] == '\r';
        if (len == bytes.len)
            break;
        end_line(events);
        bytes = span_skip(bytes, len + 1);
    }
    return true;
}

void events_free(struct events *events)
{
    buf_free(&events->last_id);
    buf_free(&events->line);
    buf_free(&events->type);
    buf_free(&events->text);
    buf_free(&events->id);
}
