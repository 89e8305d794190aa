/* One POST, by default of JSON, through libcurl. It blocks. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "tools/endpoint.h"

struct post {
    const char *url;
    struct span headers; /* One line for each. */
    struct span body;
    uint64_t timeout_ms; /* Zero for none. */
    size_t max_answer_bytes;
    bool follows_redirects; /* Only 307 and 308, and only within the origin of `url`. */

    /* Each of these may be NULL. */
    const char *method, *content_type, *accept;
    const int *cancel_fd; /* Once that is readable, it fails with ERR_CALLER_GONE. */
    void (*on_header)(struct post *post, struct span name, struct span value);
    /* `answer` has grown, and may be taken from. False ends the transfer. */
    bool (*on_bytes)(struct post *post);
    void *data;

    long status;
    struct buf answer;
    bool was_sent; /* The server may have acted on it, even if post_send() has failed. */
};

/* Sets libcurl up. Call it before there is a second thread. */
int post_set_up(struct error *err);

/* Adds the lines of an endpoint's headers, whose secrets it resolves now, and of the tenant. */
int post_add_headers(const struct endpoint *endpoint, struct buf *out, struct error *err);

/* ERR_TOO_LARGE, with the status and one byte too many, for an answer that is too long. */
int post_send(struct post *post, struct error *err);

/* The `timeout_ms` for a time on the monotonic clock. It is never zero. */
uint64_t post_time_left_ms(uint64_t deadline_us);

/* The URL that `reference` leads to from `base`, for the caller to free. NULL on another origin. */
char *url_resolve_in_origin(const char *base, const char *reference);

static inline void post_free(struct post *post)
{
    buf_free(&post->answer);
}

#define auto_post auto_with(post_free)
