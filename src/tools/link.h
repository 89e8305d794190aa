/*
 * Each MCP server is reached through a link: a cordon-link process, which starts it or holds its
 * URL, and parses what it says. A tenant has links of its own, so no server's state is shared.
 *
 * A link's standard input is a socket, on which it gets one more socket for each request. That
 * takes a struct link_options and one message, and gives ACCEPTED and an answer. Closing it cancels
 * the request. A link whose server has ended or hangs accepts no more, and the next request starts
 * another.
 *
 * A server on stdio may work on after its call has timed out, or after Cordon has lost the call.
 * Somebody is about to be asked whether that call had its effect, so the link first ends the
 * server.
 */
#pragma once

#include "tools/tools.h"

#define LINK_VARIABLE "CORDON_LINK"

enum {
    LINK_FOLDER_FD = 3,
    LINK_REAPER_FD,
    MAX_LINK_BYTES = 32 * 1024 * 1024
};

enum link_message {
    LINK_LIST = 1,
    LINK_CALL, /* Fields for the name, the arguments, their schema and the idempotency key */

    LINK_ACCEPTED,        /* Without this, nothing of the request has reached the server. */
    LINK_VALUE,           /* Checked JSON: an array of the tools, or a call's value */
    LINK_TOOL_ERROR,      /* The tool's own error, for the script */
    LINK_NOT_STARTED,     /* Why the call was not made, for the operator */
    LINK_OUTCOME_UNKNOWN, /* What went wrong with a call that may have been made */
    LINK_NOTICE           /* For the operator, before an answer: what is masked in it */
};

/* Sent first on a request's socket: one byte that carries `hold_fd`, and then this struct. */
struct link_options {
    uint64_t run_deadline_us;
    int hold_fd;       /* From cordon_call_hold(), or negative. */
    int is_repeatable; /* A second try beside the first would do no harm. */
};

/* Sent before a request's socket is closed: its run has ended for good, so nobody will be asked. */
#define LINK_RUN_IS_OVER '.'

/* Sent for a call that has hung. The link ends its server at once, and answers after that. */
#define LINK_CALL_HAS_HUNG '!'

/* Returns the socket for a request. `tenant` may be NULL. Any thread may call it. */
int link_connect(struct mcp_server *server, const char *tenant, const struct link_options *options,
                 struct error *err);

/* Ends the servers' links, and waits for them. That takes about a second at most. */
void links_end(struct mcp_server *servers, size_t count);
