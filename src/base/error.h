/* A negative errno for the program, and a sentence for the person. */
#pragma once

struct error {
    char message[512];
};

/* Sets the message and returns `code`. The arguments may include the message itself. */
#define fail(err, code, ...) error_set(err, code, 0, __VA_ARGS__)

/* The same, with ": " and the system's words for `code` after the message. */
#define fail_errno(err, code, ...) error_set(err, code, 1, __VA_ARGS__)

/* A macro, so that compilers and analysers can see that a failure returns its code. */
#define error_set(err, code, describe, ...)                                                        \
    ({                                                                                             \
        int error_code = (code);                                                                   \
        error_format(err, (describe) ? -error_code : 0, __VA_ARGS__);                              \
        error_code < 0 ? error_code : -1;                                                          \
    })

void error_format(struct error *err, int errno_value, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
