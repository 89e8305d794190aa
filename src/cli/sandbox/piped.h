/*
 * How a program, such as the Node or Python package, drives `cordon sandbox hold` and `call`. The
 * request comes on stdin, so that no process listing shows it, as a message whose type is
 * PIPED_VERSION and whose body is a JSON object. The reply is a line of JSON on stdout, and then
 * any bytes. A failure has "error": {"code", "message"}. Stderr has only Cordon's own notices.
 *
 * A package and the command are installed apart, so add to this and change nothing.
 */
#pragma once

#include "base/members.h"
#include "cli/action.h"

enum {
    PIPED_VERSION = 1
};

/* The largest whole number that JSON carries exactly. */
#define MAX_PIPED_NUMBER ((UINT64_C(1) << 53) - 1)

struct piped {
    struct field request;
    struct buf reply; /* An object that is still open. */
    struct buf bytes;
    bool has_output;  /* The reply and the bytes hold a command's, which a failure keeps. */
    const char *code; /* For a failure, in place of the one that its error gives. */
};

/* Reads the request, and prints what `serve` makes of it. Returns 0 unless that was a failure. */
int piped_serve(struct service *service,
                int (*serve)(struct service *service, struct piped *piped, void *data,
                             struct error *err),
                void *data);
