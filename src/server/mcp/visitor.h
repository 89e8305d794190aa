/* A request to /mcp. */
#pragma once

#include "mcp/mcp.h"
#include "server/reply.h"
#include "server/watch.h"

enum {
    SESSION_SIZE = OBJECT_ID_SIZE
};

struct visitor {
    struct request *r;
    char session[SESSION_SIZE]; /* Empty if it has none. */
    char scope[MCP_SCOPE_SIZE]; /* Its key's id, and that. */
    char run[OBJECT_ID_SIZE];   /* The one that is watched, if any. */
    struct watch watch;
};

/* Passes `rc` on, and tells the model as much of the request's failure as its client may know. */
int visitor_fail(struct mcp_call *call, int rc);

/* The same, except that it returns 0 where the request goes on without its connection. */
int visitor_outlast_disconnect(struct mcp_call *call, int rc);

/* host.c, as struct mcp_host describes them. */
int visitor_wait(struct mcp_call *call, int fd, int timeout_ms);
int visitor_find_store(struct mcp_call *call, struct cordon_store **out);
int visitor_start_run(struct mcp_call *call, struct span source_json, struct run_report *out);
int visitor_await_run(struct mcp_call *call, const char *id);
void visitor_cancel_run(struct mcp_call *call, const char *id);
void visitor_unwatch(struct visitor *visitor);

/* workspace.c */
int visitor_open_machine(struct mcp_call *call, const char *name, const char *action,
                         struct machine *out);
int visitor_remove_sandbox(struct visitor *visitor);
