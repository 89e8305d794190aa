/* `cordon mcp`: one client, on standard input and output, with the authority of whoever runs it. */
#pragma once

#include "cli/sandbox/options.h"
#include "mcp/mcp.h"
#include "server/runs/attempt.h"
#include "tools/tools.h"

/* What a request borrows. */
struct desk {
    struct places places;
    struct event_base *loop; /* With the runtime, once it has had a run. */
    cordon_runtime *runtime;
    struct event *runtime_event;
};

struct local {
    struct options *options;
    struct tools tools;
    /* It has no row, so no server takes up its runs. Its name is made from the tools file's. */
    struct tenant tenant;
    struct buf limits; /* As JSON. */
};

extern struct local local;

/* desks.c. Any thread may call these. */
int desk_borrow(struct desk **out, struct error *err);
int desk_prepare_runtime(struct desk *desk, struct error *err);
void desk_give_back(struct desk **desk);
void desks_free(void);

/* stdio.c. It returns once the input has ended, and each request has had its response. */
void stdio_serve(const struct mcp_client *client);
int stdio_send(struct mcp_call *call, const struct buf *json);
int stdio_wait(struct mcp_call *call, int fd, int timeout_ms);
int stdio_find_desk(struct mcp_call *call, struct desk **out);

/* runs.c */
int runs_open(const struct places *places, struct error *err);
int runs_start(struct mcp_call *call, struct span source_json, struct run_report *out);
int runs_await(struct mcp_call *call, const char *id);
void runs_abort(struct mcp_call *call, const char *id);

/* Waits for those that are going on. */
void runs_close(void);

/* machine.c */
int local_machine_open(struct mcp_call *call, const char *name, const char *action,
                       struct machine *out);
void local_machine_end(void);
