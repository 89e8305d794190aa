/* A client's connection to a supervisor, for one request and its answers. Only this folder's. */
#pragma once

#include "channel/message.h"
#include "sandbox/machine.h"

enum {
    /* How long an answer may take, in units of the host's patience. */
    ANSWER_PATIENCE = 3
};

struct supervisor_connection {
    int fd;
    struct buf storage;
    struct message answer;
    uint8_t failure; /* After a failure, the exit code that suits it. */
    uint8_t version;
    bool has_kvm;
};

#define NO_CONNECTION ((struct supervisor_connection){ .fd = -1, .failure = FAILURE_OURS })

/* Connects, and checks that the supervisor is this machine's and speaks our protocol. */
int connection_open(struct supervisor_connection *connection, const struct machine *machine,
                    struct error *err);

/* The same, and sends the request. `body` may be NULL. */
int connection_send(struct supervisor_connection *connection, const struct machine *machine,
                    enum ask type, const struct buf *body, struct error *err);

/* Waits for the next answer, which lasts until the next call. A FAILED one is an error. */
int connection_receive(struct supervisor_connection *connection, uint64_t deadline_us,
                       struct error *err);

/* Both, for a request whose answer comes soon. */
int connection_ask(struct supervisor_connection *connection, const struct machine *machine,
                   enum ask type, const struct buf *body, struct error *err);

/* The same where the answer says no more than that it is done. */
int connection_tell(const struct machine *machine, enum ask type, const struct buf *body,
                    struct error *err);

void connection_close(struct supervisor_connection *connection);

#define auto_connection auto_with(connection_close)
