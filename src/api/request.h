/* One request. One thread at a time has it. */
#pragma once

#include "api/connection.h"
#include "api/stream.h"
#include "base/members.h"
#include "http/target.h"
#include "service/service.h"
#include "service/tenants/admission.h"

enum {
    PARAMETER_SIZE = 192,
    SMALL_BODY_BYTES = 64 * 1024
};

/* What a client is told of an error, beside its message. An error of zero ends a table. */
struct status {
    int error;
    unsigned http_status;
    const char *code;
    const char *message; /* Unless NULL, in place of the service's. */
};

struct request {
    struct connection *connection;
    const struct http_head *head;
    const struct server *server;
    struct service *service;
    struct http_request view;
    const struct api *api;
    const struct route *route;
    char parameters[2][PARAMETER_SIZE]; /* Of its path. */

    struct caller caller;
    struct admission admission;
    uint64_t started_us, key_checked_us;
    struct request_stream stream;

    struct buf json; /* Its body, after request_read_body(). */
    uint64_t read_allowance_us;

    unsigned status;    /* Of the answer, once that has begun. */
    bool hides_path;    /* From the log: it is a guest's, and may hold anything. */
    struct buf headers; /* Further lines for the answer's head. */

    struct error err;
    struct status refusal;
};

/* It answers, or else returns an error. */
typedef int handler_fn(struct request *r);

/* For what is wrong in HTTP's own terms. The arguments may include the message itself. */
#define refuse(r, http_status, code, ...)                                                          \
    ((r)->refusal = (struct status){ ERR_REFUSED, http_status, code },                             \
     fail(&(r)->err, ERR_REFUSED, __VA_ARGS__))

/* NULL for an error that is the server's own, whose message is only for the log. */
const struct status *request_status(const struct request *r, int error);

/* What its client is told of any error, with a message. */
struct status request_explain(const struct request *r, int error);

/* Parses its target, into `view`. */
int request_read_target(struct request *r);

/* Tells a client that waits for leave to send its body. request_read() does this too. */
int request_begin_body(struct request *r);

/* The next piece of the body, which lasts until the next call. It is empty at the end. */
int request_read(struct request *r, struct span *bytes);

/* All of it, into `json`. */
int request_read_body(struct request *r, size_t max_bytes);

/* The same, checked to be a JSON object. No body counts as an empty one. */
int request_read_json(struct request *r, size_t max_bytes);

#define REQUEST_BODY(r) (&(const struct field){ buf_span(&(r)->json) })

/* The same, and then into a struct. */
int request_read_members(struct request *r, size_t max_bytes, const struct member *members,
                         void *out);

/* A parameter of the query, which is empty if there is none. */
struct span query_text(const struct request *r, const char *name);

/* These leave `out` as it is if there is none. A choice is its index among those words. */
int query_number(struct request *r, const char *name, uint64_t min, uint64_t max, uint64_t *out);
int query_flag(struct request *r, const char *name, bool *out);

/* For where a mistyped name would give a wrong answer that looks right. */
int query_refuse_others(struct request *r, const char *names);
int query_choice(struct request *r, const char *name, const char *choices, unsigned *out);
int query_page(struct request *r, struct page *out);

/* For a request that lasts: fails once its key holds no more. It looks at most once a second. */
int request_check_key(struct request *r);

/*
 * Waits for `fd`, and returns 1 if it is readable or 0 after the time. It fails as the last does,
 * if the client has gone, and with `yields` also once the server is stopping.
 */
int request_wait(struct request *r, int fd, int timeout_ms, bool yields);

/* The same with no time limit and no yielding, as the service's wait_fn. */
int request_await(void *request, int fd);

/* Whether the client reached the server, or a proxy in front of it, by TLS. */
bool request_is_secure(const struct request *r);
