/*
 * The host's half of a copy to or from a sandbox, whose stream a package carries over HTTP. So no
 * server ever opens a client's files, and tree/ is the only reader of what a guest sends.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct host_copy_spec {
    const char *source, *destination;
    bool is_outward;
    uint64_t max_bytes; /* Of a copy out. */
};

/* The caller closes both. */
struct host_copy_fds {
    int stream_fd; /* To write for a copy out, and to read for a copy in. Closing it gives up. */
    /*
     * It gives a line of JSON once the half is over: {} or {"code", "message"}. The code is that of
     * a SandboxError, or "CUT_SHORT" if the other half has the reason.
     */
    int result_fd;
};

/* It goes on in a thread of its own. */
int host_copy_start(const struct host_copy_spec *spec, struct host_copy_fds *out,
                    struct error *err);
