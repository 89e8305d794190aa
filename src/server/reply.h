/* Answers. JSON goes out with its hidden characters escaped, since people print it. */
#pragma once

#include "server/request.h"

#define JSON_TYPE "application/json"
#define NDJSON_TYPE "application/x-ndjson"

void reply_add_line(struct buf *out, const struct buf *json);

/* A whole answer. It returns 0, or -ENOMEM. */
int reply(struct request *r, unsigned status, const char *type, struct span body);
int reply_json(struct request *r, unsigned status, const struct buf *json);

/* For a handler that has failed. A stream is cut, so that it cannot pass for whole. */
void reply_failure(struct request *r);

/* An answer in pieces, each of which blocks until the client has taken it. */
void reply_begin(struct request *r, const char *type);
int reply_piece(struct request *r, struct span bytes);
int reply_line(struct request *r, const struct buf *json);
int reply_end(struct request *r);

int reply_flush(struct request *r);

/* For where there is no request. It closes the connection. */
void reply_add_lone_error(struct buf *out, unsigned status, const char *code, const char *message);

/* {"KEY": […], "pagination": {"count": …, "next": …}} */
struct listing {
    struct buf json;
    uint64_t limit, count;
    char last[PARAMETER_SIZE];
    bool has_more;
};

/* It adds one to the page's limit, to learn whether there are more. */
struct listing listing_new(const char *key, struct page *page);

/* Whether the item with this cursor is to be added now. A page ends early if it is large. */
bool listing_admit(struct listing *listing, struct span cursor);

/* Frees it, and answers unless `rc` is an error. */
int reply_listing(struct request *r, struct listing *listing, int rc);
