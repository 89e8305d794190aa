/* One request, on its thread. */
#pragma once

#include "base/fields.h"
#include "http/target.h"
#include "server/listener.h"
#include "server/server.h"
#include "store/tenants.h"

#include <errno.h>

enum {
    PARAMETER_SIZE = 192,
    SMALL_BODY_BYTES = 64 * 1024
};

struct request {
    struct connection *connection;
    const struct http_head *head;
    struct http_request view;
    const struct route *route;
    char parameters[2][PARAMETER_SIZE]; /* Of its path. */

    struct key key;
    uint64_t key_checked_us;
    struct tenant tenant;
    char actor[ACTOR_SIZE];
    struct places *places; /* Borrowed. NULL after request_rest(). */

    struct buf json; /* Its body, after request_read_json(). */
    uint64_t read_allowance_us;

    unsigned status; /* Of the answer, once that has begun. */
    bool is_answered;
    bool speaks_piston; /* That changes how it may send its key, and the shape of an error. */
    bool hides_path;    /* From the log: it is a guest's, and may hold anything. */
    struct buf headers; /* Further lines for the answer's head. */

    /* A handler's failure. Its client is told only of one that has a code, by refuse(). */
    struct error err;
    unsigned refusal_status;
    const char *refusal_code;
};

/* It answers, or else returns a negative errno. */
typedef int handler_fn(struct request *r);

/* Returns an error. The arguments may include the message itself. */
#define refuse(r, http_status, code, ...)                                                          \
    ((r)->refusal_status = (http_status), (r)->refusal_code = (code),                              \
     fail(&(r)->err, -EINVAL, __VA_ARGS__))

/* Passes `rc` on. If it is this errno, its message is fit for the client, who gets it. */
int refuse_on(struct request *r, int rc, int errno_value, unsigned status, const char *code);

#define or_not_found(r, rc) refuse_on(r, rc, ENOENT, 404, "not_found")
#define or_bad_request(r, rc) refuse_on(r, rc, EINVAL, 400, "bad_request")
#define or_over_quota(r, rc) refuse_on(r, rc, EDQUOT, 429, "quota_exceeded")

/* Gives the store back for a long wait, and borrows one again. */
void request_rest(struct request *r);
int request_wake(struct request *r);

/* Tells a client that waits for leave to send its body. request_read() does this too. */
int request_begin_body(struct request *r);

/* The next piece of the body, which lasts until the next call. It is empty at the end. */
int request_read(struct request *r, struct span *bytes);

/* All of it, checked to be a JSON object. No body counts as an empty one. */
int request_read_json(struct request *r, size_t max_bytes);

/* The same for a body whose keys are among these, where the handler finds it. */
int request_read_object(struct request *r, size_t max_bytes, const char *keys);

#define BODY(r, key) MEMBER(&(struct field){ buf_span(&(r)->json) }, key)

/* A parameter of the query, which is empty if there is none. */
struct span query_text(const struct request *r, const char *name);

/* These leave `out` as it is if there is none. `choices` are separated by spaces. */
int query_number(struct request *r, const char *name, uint64_t min, uint64_t max, uint64_t *out);
int query_flag(struct request *r, const char *name, bool *out);
int query_choice(struct request *r, const char *name, const char *choices, struct span *out);
int query_page(struct request *r, struct page *out);

/* For a request that lasts: 401 once its key has been revoked. It looks at most once a second. */
int request_check_key(struct request *r);

/*
 * Waits for `fd`, and returns 1 if it is readable or 0 after the time. It fails as the last does,
 * if the client has gone, and with `yields` also once the server is stopping.
 */
int request_wait(struct request *r, int fd, int timeout_ms, bool yields);

/* Whether the client reached the server, or a proxy in front of it, by TLS. */
bool request_is_secure(const struct request *r);

/* Adds a line to the tenant's audit log. */
int request_audit(struct request *r, const char *action, const char *subject, const char *detail);
