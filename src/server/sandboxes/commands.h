/* What the routes that start something in a guest share. */
#pragma once

#include "sandbox/session.h"
#include "server/sandboxes/settings.h"

struct order {
    struct buf arguments, folder;
    struct document environment; /* The sandbox's, and then the command's own. */
    struct start start;
};

/* From the members command, args and cwd. It leaves room for more of the environment. */
int order_read(struct request *r, const struct sandbox *it, const struct field *object,
               struct order *out);

/* Logs it, and waits until it has started. */
int order_start(struct request *r, const struct sandbox *it, struct order *order, uint8_t flags,
                uint64_t timeout_ms, struct exchange *exchange, uint32_t *id);

void order_free(struct order *order);

/* As exchange_next(), but it gives up as request_wait() does, and returns 0 after the time. */
int await_answer(struct request *r, struct exchange *exchange, int timeout_ms, bool yields);

/* As a shell gives it. One that outlived its timeout was killed. */
unsigned exit_code_of(uint8_t ending, uint8_t value);

/* output.c: sends the exchange's output as lines of JSON, until the EXIT, which it leaves there. */
int output_follow(struct request *r, struct exchange *exchange, bool sends_output, bool yields);
