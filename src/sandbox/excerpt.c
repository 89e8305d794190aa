#include "sandbox/excerpt.h"

#include <inttypes.h>

enum {
    MAX_CONTINUATION_BYTES = 3
};

static size_t max_tail_bytes(const struct excerpt *excerpt)
{
    return excerpt->max_bytes / 2;
}

static struct span last_bytes(struct span bytes, size_t count)
{
    return span_skip(bytes, bytes.len - MIN(bytes.len, count));
}

void excerpt_add(struct excerpt *excerpt, struct span bytes)
{
    size_t tail_bytes = max_tail_bytes(excerpt);
    size_t for_head = MIN(bytes.len, excerpt->max_bytes - tail_bytes - excerpt->head.len);
    excerpt->total_bytes += bytes.len;
    buf_add(&excerpt->head, bytes.data, for_head);
    buf_add_span(&excerpt->tail, last_bytes(span_skip(bytes, for_head), tail_bytes));
    /* It grows past its size first, so that each byte is moved only about once. */
    if (excerpt->tail.len > 2 * tail_bytes)
        buf_drop_front(&excerpt->tail, excerpt->tail.len - tail_bytes);
}

static bool is_continuation(char byte)
{
    return ((uint8_t)byte & 0xc0) == 0x80;
}

/* A last character that is not ASCII may lack some of its bytes, so it goes. */
static struct span without_last_character(struct span text)
{
    for (size_t len = 1; len <= MIN(text.len, (size_t)MAX_CONTINUATION_BYTES); len++) {
        char byte = text.data[text.len - len];
        if ((uint8_t)byte >= 0xc0)
            return (struct span){ text.data, text.len - len };
        if (!is_continuation(byte))
            break;
    }
    return text;
}

static struct span from_whole_character(struct span text)
{
    for (int i = 0; i < MAX_CONTINUATION_BYTES && text.len && is_continuation(text.data[0]); i++)
        text = span_skip(text, 1);
    return text;
}

void excerpt_show(const struct excerpt *excerpt, struct buf *out)
{
    struct span head = buf_span(&excerpt->head);
    struct span tail = last_bytes(buf_span(&excerpt->tail), max_tail_bytes(excerpt));
    bool needs_note = excerpt_is_cut(excerpt) && excerpt->max_bytes > 0;
    if (needs_note) {
        head = without_last_character(head);
        tail = from_whole_character(tail);
    }
    buf_add_span(out, head);
    if (needs_note)
        buf_printf(out, "\n[… %" PRIu64 " of %" PRIu64 " bytes are cut here …]\n",
                   excerpt->total_bytes - head.len - tail.len, excerpt->total_bytes);
    buf_add_span(out, tail);
    out->failed |= excerpt->head.failed || excerpt->tail.failed;
}

void excerpt_free(struct excerpt *excerpt)
{
    buf_free(&excerpt->head);
    buf_free(&excerpt->tail);
}
