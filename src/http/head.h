/* The head of an HTTP/1 message, and what its names and values may be. */
#pragma once

#include "base/buf.h"

struct http_field {
    struct span name, value;
};

enum http_framing {
    HTTP_NO_BODY,
    HTTP_BY_LENGTH,
    HTTP_CHUNKED,
    HTTP_UNTIL_CLOSE
};

/* The spans borrow from `text`. */
struct http_head {
    struct buf text;
    struct span method, target; /* Only a request has these. */
    unsigned status;            /* Only a response has this. */
    struct span reason;
    bool is_old; /* It is HTTP/1.0. */
    bool keeps_alive;
    bool upgrades;
    enum http_framing framing;
    bool has_length; /* It has a Content-Length, perhaps with no body, as after HEAD. */
    uint64_t length;
    struct buf fields;
};

void http_head_free(struct http_head *head);

/* How many fields have this name. `value`, unless NULL, gets the last one's. */
size_t http_find(const struct http_head *head, const char *name, struct span *value);

/* Whatever the case, and with "_" for "-", since many servers cannot tell those apart. */
bool http_name_is(struct span name, const char *wanted);
bool http_names_equal(struct span a, struct span b);

/* The same for any of the space-separated names. */
bool http_name_among(struct span name, const char *choices);

/* Names that http_name_is() tells apart. It borrows them. A zeroed struct is an empty set. */
struct http_name_set {
    void *tree;
};

/* Returns 0, -EEXIST or -ENOMEM. */
int http_name_set_add(struct http_name_set *set, const char *name);
void http_name_set_free(struct http_name_set *set);

/* Whether it is about one connection or about framing, and so is never passed on. */
bool http_is_hop_header(struct span name);

bool http_is_token(struct span text);
bool http_is_value(struct span text);

/* A well-known one, in any case. */
bool http_is_method(struct span text);

void http_add_field(struct buf *out, struct span name, struct span value);

/* Adds a status line with the standard's reason phrase. */
void http_add_status_line(struct buf *out, unsigned status);
