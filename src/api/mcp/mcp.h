/*
 * MCP's server side, apart from any transport. A message goes in, and its response comes out.
 *
 * The model chooses a tool and its arguments, and nothing that it can put there decides an
 * approval. Only the answer to an elicitation does, and only from a client that may decide.
 */
#pragma once

#include "base/members.h"
#include "cordon.h"
#include "sandbox/machine.h"
#include "service/service.h"

#include <stdatomic.h>
#include <sys/queue.h>

enum {
    MAX_MCP_BYTES = 8 * 1024 * 1024,
    MAX_MCP_DEPTH = 100,
    HANDLE_SIZE = 160,
    MCP_SCOPE_SIZE = 2 * OBJECT_ID_SIZE,
    /* How often a wait looks at the store, where another process may have decided. */
    MCP_LOOK_EVERY_MS = 250,
    /* Clients give up on a request after a minute, so by this time one gets a handle. */
    MCP_PATIENCE_MS = 45000
};

enum mcp_error {
    MCP_PARSE_ERROR = -32700,
    MCP_INVALID_REQUEST = -32600,
    MCP_METHOD_NOT_FOUND = -32601,
    MCP_INVALID_PARAMS = -32602,
    MCP_INTERNAL_ERROR = -32603,
    MCP_HEADER_MISMATCH = -32020,
    MCP_UNSUPPORTED_VERSION = -32022
};

struct mcp_call;

/* What a transport provides. ERR_CALLER_GONE means that nobody is listening. */
struct mcp_transport {
    /* May be NULL. It can refuse a request with mcp_refuse(). */
    int (*check)(struct mcp_call *call);
    /* A message for the client, before the response. */
    int (*send)(struct mcp_call *call, const struct buf *json);
    /* Returns 1 if `fd`, which may be negative, is readable, or else 0 after the time. */
    int (*wait)(struct mcp_call *call, int fd, int timeout_ms);
    /*
     * The client's machine of this name, which may be empty. With `starts`, one is started if
     * need be. Returns 1 if the model is to be told that it is new.
     */
    int (*open_machine)(struct mcp_call *call, const char *name, bool starts, struct machine *out);
};

struct mcp_client {
    const struct mcp_transport *transport;
    struct service *service;
    const struct caller *caller;  /* For its runs. */
    const struct caller *decider; /* For the approvals of those and of its machines. */
    const char *scope;     /* Whose requests it can cancel, and whose questions it can answer. */
    struct span functions; /* Of struct cordon_function, each with its struct tool. */
    struct cordon_limits limits;
    bool may_decide, has_sandboxes, names_sandboxes;

    /* From the handshake, or from the request if that is stateless. */
    const char *version;
    bool can_elicit;

    const char *absent; /* The names of MCP servers that are left out. May be NULL. */
};

struct mcp_call {
    struct mcp_client client;
    void *data;

    struct field message, id, params;
    char method[64];
    struct buf response; /* Empty if there is none. */
    enum mcp_error error;
    bool has_bad_meta;
    struct error err;

    LIST_ENTRY(mcp_call) link;
    bool is_listed;
    atomic_bool is_cancelled;
    bool is_disconnected; /* Its work goes on, but nothing reaches the client. */
    uint64_t started_us, next_progress_us;

    char handle[HANDLE_SIZE]; /* Of the operation that it follows. Always empty in a batch. */
    bool is_in_batch;
    bool is_resumed; /* It goes on for a broken stream. Its only argument is the operation's handle.
                      */
};

/*
 * Reads a message, which must outlast the call, and does what takes no time. True if mcp_work() is
 * to follow. After an "initialize", `call->client` has what was agreed.
 */
bool mcp_begin(struct mcp_call *call, struct span text);
void mcp_work(struct mcp_call *call);
void mcp_end(struct mcp_call *call);

/* Makes the response an error, and returns ERR_INVALID. */
int mcp_refuse(struct mcp_call *call, enum mcp_error code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* For a request that names a version which is none of ours. */
int mcp_refuse_version(struct mcp_call *call, struct span requested);

/* The transport's wait, for one look's time. It fails once the request has been cancelled. */
int mcp_wait(struct mcp_call *call, int fd);

/* The same until `fd` is readable, as the service's wait_fn. */
int mcp_await(void *call, int fd);

/* For a tool that waits in another way: the same check, and a sign of life for the client. */
int mcp_tick(struct mcp_call *call);

/* A client that has left can answer nothing more. */
void mcp_drop_questions(void);
