/* The HTTP on a connection, one request and its response at a time. */
#pragma once

#include "gateway/connection.h"
#include "gateway/inflater.h"
#include "gateway/websocket.h"

struct exchange {
    struct http_reader request;
    struct http_request view;
    const struct rule *rule; /* NULL if none matched. */
    bool is_decided, is_masking, has_logged_mask;
    size_t count; /* How many requests came before this one on the connection. */

    struct buf head; /* As it will be sent, up to its framing and the rule's headers. */
    struct buf body; /* What has been read and not yet sent. */
    bool is_upstream_reused, needs_approval;

    struct hold {
        uint32_t id; /* Zero unless a person is being asked. */
        bool is_answered, is_approved;
        char reason[MAX_LOG_FIELD_BYTES];
    } hold;

    struct response {
        struct http_reader reader;
        bool has_sent_head, is_chunked, closes;
        struct mask mask;
        bool is_compressed;
        struct inflater inflater;
    } response;

    struct websocket websocket;
};

/* exchange.c. Each of the first two enters a stage. */
bool exchange_start(struct guest_connection *connection);
bool exchange_refuse(struct guest_connection *connection, const struct refusal *refusal);

/* For a new policy: whether it treats the request under way as the old one did. */
bool exchange_review(struct guest_connection *connection);
void exchange_free(struct exchange *exchange);

static inline struct decision_subject exchange_attempt(const struct guest_connection *connection)
{
    const struct exchange *exchange = connection->exchange;
    return (struct decision_subject){ "request", &connection->to, exchange->request.head.method,
                                      exchange->view.path };
}

/* rewrite.c: fills `head` from what was parsed. */
void rewrite_request(struct guest_connection *connection, bool normalises);

/* Where the request goes, and what the rule sets. Nothing is set on plain HTTP. */
struct destination rewrite_destination(const struct guest_connection *connection);
bool rewrite_injects(const struct guest_connection *connection);

/* hold.c. False if too many are waiting. The hold must not move until it is withdrawn. */
bool hold_start(struct guest_connection *connection);
void hold_withdraw(struct hold *hold);

/* Handles an ORDER_VERDICT. */
void hold_answer(struct reader *in);

/* response.c */
void response_start(struct guest_connection *connection);

/* Passes on what the server has sent. 1 once all is, 0 until then, or a negative errno. */
int response_pass(struct guest_connection *connection, struct error *err);
void response_free(struct response *response);

/* After a 101, passes the server's frames on. False if they cannot be read. */
bool exchange_pass_frames(struct guest_connection *connection);
