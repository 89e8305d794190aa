/* JavaScript values to and from the JSON of docs/reference/values.md. */
#pragma once

#include "worker/engine.h"

/* Once, before any value is encoded or decoded. */
void values_install(void);

enum encode_status {
    ENCODE_DONE,
    ENCODE_THREW,       /* A getter did, and its exception is pending. */
    ENCODE_UNSUPPORTED, /* `out` holds a phrase that says what, and the path to it. */
    ENCODE_TOO_LARGE,
};

struct encode_options {
    const char *root; /* What a path starts with. */
    size_t max_bytes;
    uint32_t max_depth;
};

/* `out` starts empty. */
enum encode_status value_encode(struct buf *out, JSValueConst value, struct encode_options options);

/*
 * `json` has passed the host's check. It can still throw: only the engine can tell that a pattern
 * is malformed, or a BigInt too long.
 */
JSValue value_decode(struct span json);
