/* Unpacks a response's body, so that it can be searched for secrets. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <zlib.h>

/* Zeroed, it is ready for gzip and zlib. Add the body to `input` as it comes. */
struct inflater {
    struct buf input;
    bool may_be_raw; /* Some servers send "deflate" without zlib's header. */
    bool has_started, is_raw, is_inside_member, has_ended;
    z_stream stream;
};

/*
 * One slice at a time, since a few bytes can stand for gigabytes. `out` lasts until the next call
 * on any inflater. Returns 1 if it may have more, 0 if it needs input, or a negative errno.
 */
int inflater_read(struct inflater *inflater, struct span *out, struct error *err);

/* Whether the body can end here. */
bool inflater_is_whole(const struct inflater *inflater);

void inflater_free(struct inflater *inflater);
