/* One POST of JSON, through libcurl. It blocks, and follows no redirect. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct post {
    const char *url;
    struct span headers; /* Lines. */
    struct span body;
    uint64_t timeout_ms;
    size_t max_answer_bytes;

    long status;
    struct buf answer;
    bool was_sent; /* So the server may have acted on it, even if this has failed. */
};

/* Before there is a second thread. */
int post_set_up(struct error *err);

/* -EMSGSIZE, with the status and one byte too many, for an answer that is too long. */
int post_send(struct post *post, struct error *err);

static inline void post_free(struct post *post)
{
    buf_free(&post->answer);
}

#define auto_post auto_with(post_free)
