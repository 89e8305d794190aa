/* A request's method, path and query, normalised so that rules can be matched against them. */
#pragma once

#include "base/error.h"
#include "http/head.h"

/*
 * Servers differ in what they take a request to mean. The strict reading is the standard's. The
 * loose one also decodes "%2F", takes "\" for "/", drops ";parameters" and honours method
 * overrides.
 */
enum reading {
    READING_STRICT,
    READING_LOOSE,
    READING_COUNT
};

/*
 * Adds both readings of a path, with runs of slashes merged, dot segments resolved and one spelling
 * for each escape. False if it has a bad escape, a control character or a hidden dot segment.
 */
bool path_read(struct span path, struct buf readings[READING_COUNT]);

#define METHOD_OVERRIDE_HEADERS "x-http-method-override x-http-method x-method-override"
#define TARGET_OVERRIDE_HEADERS "x-forwarded-host x-original-url x-rewrite-url"

/* Undoes "%XX", and leaves any other "%" as it is. */
void percent_decode(struct buf *out, struct span text, bool has_plus_for_space);

enum {
    HTTP_MAX_PARAMETERS = 1024
};

struct http_request {
    const struct http_head *head;
    struct span methods[READING_COUNT];
    struct span path, query; /* As they came. The query has its "?". */
    bool has_plain_path;     /* path_read() took it. */
    bool opens_websocket;
    struct buf paths[READING_COUNT];
    /* The strict path with the slash after an npm scope as "/" and as "%2f". Empty if it has none.
     */
    struct buf scope_unescaped, scope_lower_case;
    struct buf parameters; /* Decoded, as struct http_field. */
    struct buf decoded;
};

/* -EBADMSG unless the target is a path and a query, or -ENOMEM. It needs freeing either way. */
int http_request_read(struct http_request *out, const struct http_head *head, struct error *err);
void http_request_free(struct http_request *request);
