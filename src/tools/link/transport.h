/* The interface of MCP's two transports, stdio and HTTP. Any thread may send, and that blocks. */
#pragma once

#include "tools/link_settings.h"

struct rpc {
    uint64_t id; /* Zero for a notification. */
    const char *method;
    struct span json;
    const char *version;                 /* MCP's version. NULL until that is agreed. */
    struct span name, arguments, schema; /* Only a tools/call has these. */
    uint64_t deadline_us;
    int cancel_fd; /* Readable if nobody waits any more. It may be negative. */

    bool was_sent;
    struct buf answer; /* A whole response, not yet checked. */
};

struct link_transport {
    int (*open)(const struct link_settings *settings, struct error *err);
    /* ERR_TIMED_OUT, ERR_CALLER_GONE, or ERR_TRY_AGAIN if the server has forgotten the MCP session.
     */
    int (*send)(struct rpc *rpc, struct error *err);
    void (*close)(void);
    /* Returns once the server can do no more. NULL if it is out of our reach. */
    void (*kill)(void);
};

extern const struct link_transport stdio_transport, http_transport;
extern const struct link_transport *transport; /* The one that main() has chosen. */

/* main.c: the server is of no more use, so the link accepts no more requests. */
void link_stop_accepting(void);

/* client.c, for both: a message of the server's. Returns the id that it answers, or else zero. */
uint64_t client_receive(struct span json);
