/* A connection from the CLI or the server. */
#pragma once

#include "channel/peer.h"
#include "sandbox/port_listener.h"
#include "sandbox/supervisor/supervisor.h"

#include <sys/queue.h>

struct supervisor_client;

/* What serves a client after its first message. Any of these may be NULL. */
struct client_role {
    void (*on_input)(struct supervisor_client *client, struct span bytes);
    void (*on_end)(struct supervisor_client *client);
    void (*on_room)(struct supervisor_client *client);
    /* It has left, or the machine is ending. This is not called after client_finish(). */
    void (*on_gone)(struct supervisor_client *client);
};

struct output_count {
    uint64_t all_bytes, stderr_bytes;
};

struct supervisor_client {
    LIST_ENTRY(supervisor_client) link, watching;
    struct peer *peer;
    struct evbuffer *input; /* The start of a message. */
    uint8_t asked;
    bool is_active; /* It keeps the machine from being idle. */
    const struct client_role *role;
    void *data;
    struct output_count missed; /* Of a command's output, since it last got any. */
};

int clients_listen(struct error *err);

/* To each one that is running a command, unless it has long stopped reading. */
void clients_announce(enum answer type, struct span body);

/* While they are deferred, no client is accepted, and none can begin to ask. */
void clients_defer(bool is_deferred);

/* Whether one has asked for the guest's disk to be kept still. */
bool clients_hold_guest(void);

/* Takes no more clients, and detaches those that there are from whatever serves them. */
void clients_detach(void);

/* Tells them why the machine has ended. */
void clients_report_end(void);

void client_answer(struct supervisor_client *client, enum answer type, struct span body);

/* The last answer, after which the client is freed. */
void client_finish(struct supervisor_client *client, enum answer type, struct span body);
void client_done(struct supervisor_client *client);

/* The same for a failure. It returns true, as a handler does that has served its request. */
bool client_fail(struct supervisor_client *client, uint8_t failure, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Frees it, and gives its socket, for peer_own(). */
struct peer *client_release(struct supervisor_client *client);

/* Each serves one enum ask. It returns false, having done nothing, if that is malformed. */
bool commands_start(struct supervisor_client *client, struct reader *in);
bool commands_attach(struct supervisor_client *client, struct reader *in);
bool commands_describe(struct supervisor_client *client, struct reader *in);
bool commands_feed(struct supervisor_client *client, struct reader *in);
bool ports_publish(struct supervisor_client *client, struct reader *in);
bool ports_unpublish(struct supervisor_client *client, struct reader *in);
bool ports_connect(struct supervisor_client *client, struct reader *in);
bool policy_change_start(struct supervisor_client *client, struct reader *in);

/* For a pause: those that the guest has yet to start go on too, so their starters need the ids. */
void commands_announce_starting(void);

/* Whether a command ever had this id. */
bool commands_know(uint32_t id);

/* For the machine's end, and after clients_detach(). */
void commands_abandon(void);

/* For a start that has failed, before another. */
void commands_forget(void);

/* While they are deferred, connections wait in the kernel's queue. */
void ports_defer(bool is_deferred);

/* It lends their sockets. */
void ports_list(struct port_list *out);

/* Publishes a port on a socket that is listening already, and takes that. */
int ports_adopt(const struct listed_port *listed, struct error *err);

/* Closes a published port with its connections, or with zero all of them. */
void ports_close(uint32_t guest_port);
