#pragma once

#include "http/reader.h"

static void on_fed_body(void *body, struct span bytes)
{
    buf_add_span(body, bytes);
}

/* Reads one message, `step` bytes at a time, to the end of the input. Returns its length. */
static ssize_t http_feed(struct http_reader *reader, enum http_expectation expectation,
                         struct span text, size_t step, struct buf *body)
{
    struct error err;
    size_t at = 0;
    http_reader_start(reader, expectation, on_fed_body, body);
    while (at < text.len && !reader->is_complete) {
        ssize_t count =
            http_read(reader, (struct span){ text.data + at, MIN(step, text.len - at) }, &err);
        if (count < 0)
            return count;
        at += (size_t)count;
    }
    return http_read_end(reader, &err) ?: (ssize_t)at;
}
