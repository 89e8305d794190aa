/* MCP's client side. Any thread may call client_list() and client_call(). */
#pragma once

#include "channel/message.h"
#include "tools/link/transport.h"

struct link_request {
    uint64_t started_us, deadline_us;
    int cancel_fd;
    struct buf answer; /* The body for the type of message that is returned. */
};

uint8_t client_list(struct link_request *request);

/* `body` is that of a LINK_CALL. */
uint8_t client_call(struct link_request *request, struct span body);

/* results.c: the same for a call's result. `schema` is the one that the call came with. */
uint8_t result_read(const struct field *result, const struct field *schema, struct buf *out);
