/* Answers. JSON goes out with its hidden characters escaped, since people print it. */
#pragma once

#include "api/request.h"

#define JSON_TYPE "application/json"
#define NDJSON_TYPE "application/x-ndjson"

void reply_add_line(struct buf *out, const struct buf *json);

/* A whole answer. It returns 0, or -ENOMEM. */
int reply(struct request *r, unsigned status, const char *type, struct span body);
int reply_json(struct request *r, unsigned status, const struct buf *json);

/*
 * For a large answer that is being made. If `json` has grown long, this moves it to the spool, but
 * for the last byte, which json_add_separator() goes by. reply_json() then takes the rest.
 */
int reply_spool_json(struct request *r, struct buf *json);

/* For a handler that has failed. A stream is cut, so that it cannot pass for whole. */
void reply_failure(struct request *r, int error);

/* An answer in pieces. Except in a stream, each blocks until the client has taken it. */
void reply_begin(struct request *r, const char *type);
int reply_piece(struct request *r, struct span bytes);
int reply_line(struct request *r, const struct buf *json);
int reply_end(struct request *r);

/* A last line, and the end. */
int reply_end_with(struct request *r, const struct buf *json);

int reply_flush(struct request *r);

/* How long a client may take nothing of an answer. */
uint64_t connection_write_patience_us(const struct connection *connection);

/* As reply_flush(), with no message. */
bool connection_flush(struct connection *connection);

/* For where there is no request. It closes the connection. */
void reply_add_lone_error(struct buf *out, unsigned status, const char *code, const char *message);

/* {"KEY": […], "pagination": {"count": …, "next": …}} */
struct listing {
    struct buf json;
    uint64_t limit, count;
    char last[PARAMETER_SIZE];
    bool has_more;
};

/* Reads the page from the query. It adds one to its limit, to learn whether there are more. */
int listing_begin(struct request *r, const char *key, struct listing *listing, struct page *page);

/* Whether the item with this cursor is to be added now. A page ends early if it is large. */
bool listing_admit(struct listing *listing, struct span cursor);

int reply_listing(struct request *r, struct listing *listing);

void listing_free(struct listing *listing);

#define auto_listing auto_with(listing_free)
