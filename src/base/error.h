/* A negative code for the program, and a sentence for the person. */
#pragma once

#include <errno.h>
#include <stdbool.h>

/*
 * Cordon's own reasons to refuse or fail. A function returns one of these, or else a negative errno
 * where the system gave one.
 */
enum error_code {
    /* The request. The numbers are below those of every errno. */
    ERR_INVALID = -5000,
    ERR_UNSUPPORTED,
    ERR_TOO_LARGE,
    ERR_NOT_FOUND,
    ERR_EXISTS,
    ERR_IDEMPOTENCY_KEY_REUSED,

    /* The caller. */
    ERR_UNAUTHORIZED,
    ERR_FORBIDDEN,
    ERR_SUSPENDED, /* Its tenant is. */
    ERR_OVER_QUOTA,
    ERR_OVER_RATE,
    ERR_OVER_LIFETIME,
    ERR_CALLER_GONE,

    /* The service. */
    ERR_SHUTTING_DOWN,
    ERR_NOT_STORED,
    ERR_STALE_EPOCH, /* Another owner has taken the run or the sandbox over. */
    ERR_ALREADY_DECIDED,
    ERR_TRY_AGAIN,
    ERR_BUSY, /* Another process has its lock. */

    /* A sandbox. */
    ERR_NO_SANDBOXES, /* This host cannot start any. */
    ERR_NOT_RUNNING,
    ERR_BAD_DISK,
    ERR_FILES_LOST, /* The guest stopped before it had written all of its files. */
    ERR_SNAPSHOT_GONE,
    ERR_SNAPSHOT_IN_USE,
    ERR_VOLUME_IN_USE,
    ERR_SOURCE_FAILED,
    ERR_POLICY_REFUSED,
    ERR_NO_GATEWAY,

    /* A request to a running machine. */
    ERR_MACHINE_LOST, /* Its supervisor went away before it answered. */
    ERR_GUEST_FAILED,
    ERR_NO_PROGRAM,
    ERR_NO_INPUT,
    ERR_FILE_FAILED,

    /* An adapter has refused in its protocol's own terms, and has noted how. */
    ERR_REFUSED,

    /* Nothing that the caller has done, or can put right. */
    ERR_INTERNAL,
    ERR_TIMED_OUT,
    ERR_TRANSFER_FAILED, /* An HTTP request got no whole answer. */
    ERR_PEER_REFUSED,    /* An MCP server has answered with an error. */
    ERR_PEER_FAILED,     /* It has ended, or has broken the protocol. */
    ERR_DAMAGED,         /* A store, a backup or a file of the state is not what it should be. */
    ERR_VERSION /* A peer or a stored value has a version that this Cordon does not know. */
};

/* Whether its message is fit for whoever made the request. The others are for the operator. */
static inline bool error_is_public(int code)
{
    return code >= ERR_INVALID && code < ERR_INTERNAL;
}

struct error {
    char message[512];
};

/* Sets the message and returns `code`. The arguments may include the message itself. */
#define fail(err, code, ...) error_set(err, code, 0, __VA_ARGS__)

/* The same, with ": " and the system's words for `code` after the message. */
#define fail_errno(err, code, ...) error_set(err, code, 1, __VA_ARGS__)

#define fail_memory(err) fail(err, -ENOMEM, "out of memory")

/* A macro, so that compilers and analysers can see that a failure returns its code. */
#define error_set(err, code, describe, ...)                                                        \
    ({                                                                                             \
        int error_code = (code);                                                                   \
        error_format(err, (describe) ? -error_code : 0, __VA_ARGS__);                              \
        error_code < 0 ? error_code : -1;                                                          \
    })

void error_format(struct error *err, int errno_value, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
