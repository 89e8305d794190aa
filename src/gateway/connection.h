/*
 * One connection from the guest, as a state machine whose states are functions, called stages. An
 * event only stores what came and wakes the connection. That then runs its stage until there is
 * nothing to do, so nothing is ever freed under a callback.
 */
#pragma once

#include "channel/channel.h"
#include "gateway/upstream.h"

#include <sys/queue.h>

struct guest_connection;

/* Returns whether to run the connection's stage again at once. */
typedef bool stage_fn(struct guest_connection *connection);

struct guest_connection {
    LIST_ENTRY(guest_connection) link;
    stage_fn *stage; /* NULL once it is to be freed. */
    struct event *waker, *timer;
    bool is_overdue;

    struct stream *stream; /* NULL once it has gone. */
    struct side guest;
    struct upstream *upstream;
    struct exchange *exchange; /* Only if it carries HTTP that the gateway reads. */

    struct destination to;
    bool is_admitted;       /* It counts towards the limit, and may buffer a whole window. */
    bool has_rules;         /* Whether the last verdict said that its requests must be read. */
    struct refusal refusal; /* Sent to the guest as soon as the protocol is known. */
    /* How many of its first bytes have been examined to find the protocol. */
    size_t examined_bytes;
    size_t passed_bytes; /* How many of those were passed on before the protocol was known. */
    bool is_over_limit, has_ended_guest, has_ended_upstream, has_finished;
};

/* The callback for channel_new(). */
void connection_accept(struct stream *stream);

/* After a new policy, and before the old one is freed: closes what it does not allow. */
void connections_review(void);
void connections_wake(void);

/* False if the sandbox has all the connections that it may. */
bool connection_admit(struct guest_connection *connection);

/* Returns true. With no `timeout_ms`, the stage has no deadline. */
bool connection_enter(struct guest_connection *connection, stage_fn *stage, unsigned timeout_ms);

/* False, with the connection cut, if memory has run out. */
bool connection_dial(struct guest_connection *connection, const struct destination *to,
                     bool uses_tls);
void connection_hang_up(struct guest_connection *connection, bool aborts);

/* Moves what the server has sent to the guest, unread. */
void connection_pass_down(struct guest_connection *connection);

/* Whether the guest has closed its half, and the server has then been silent for too long. */
bool connection_is_stale(struct guest_connection *connection);

/* Each enters a stage: the first passes bytes both ways, and the others end the connection. */
bool connection_splice(struct guest_connection *connection);
bool connection_finish(struct guest_connection *connection);
bool connection_break(struct guest_connection *connection); /* A reset, after the output so far. */
bool connection_cut(struct guest_connection *connection);

static inline struct decision_subject connection_attempt(const struct guest_connection *connection)
{
    return (struct decision_subject){ "connection", &connection->to };
}

/* opening.c: for a connection that has just been given its address and port. */
void opening_start(struct guest_connection *connection, const struct address *address,
                   uint16_t port);
