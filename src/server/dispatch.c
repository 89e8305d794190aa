/*
 * From a request's head to its handler. The key alone decides the tenant, and is checked before any
 * of the body is read. There are no cookies, so no other site can borrow a person's authority.
 */
#include "base/base64.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "server/metrics.h"
#include "server/reply.h"
#include "server/routes.h"
#include "tenancy/keys.h"

#include <errno.h>
#include <stdio.h>

enum {
    MAX_LOGGED_PATH_BYTES = 256
};

/* A second line of defence, for a proxy in front that adds a key to whatever a browser sends. */
static bool is_from_another_origin(const struct request *r)
{
    struct span site, origin, host, scheme;
    if (http_find(r->head, "sec-fetch-site", &site))
        return !text_among(site, "same-origin none");
    if (!http_find(r->head, "origin", &origin))
        return false;
    http_find(r->head, "host", &host);
    span_cut(&origin, '/', &scheme);
    return !origin.len || !span_equal(span_skip(origin, 1), host);
}

/*
 * Piston's clients can send a key only inside their URL, which makes it a password or a user's
 * name. We never ask for Basic, so no browser prompts for a key, or keeps one for another site to
 * borrow.
 */
static bool find_key(const struct request *r, struct buf *decoded, struct span *secret)
{
    struct span scheme, user;
    if (http_find(r->head, "authorization", secret) != 1 || !span_cut(secret, ' ', &scheme))
        return false;
    if (!r->speaks_piston || !span_is_caseless(scheme, "basic"))
        return span_is_caseless(scheme, "bearer");
    if (!base64_decode(decoded, text_trim(*secret), BASE64_PADDED))
        return false;
    *secret = buf_span(decoded);
    span_cut(secret, ':', &user);
    *secret = secret->len ? *secret : user;
    return true;
}

static int authenticate(struct request *r)
{
    auto_buf struct buf decoded = { 0 };
    struct span secret;
    bool has_key = find_key(r, &decoded, &secret);
    int rc = has_key ? request_wake(r) : 0;
    if (rc < 0)
        return rc;
    rc = has_key ? key_authenticate(r->places->store, text_trim(secret), &r->key, &r->err)
                 : fail(&r->err, -ENOENT, "send a key, as Authorization: Bearer KEY%s",
                        r->speaks_piston ? " or in the URL, as in http://KEY@HOST" : "");
    if (rc == -ENOENT)
        buf_add_str(&r->headers, "WWW-Authenticate: Bearer\r\n");
    if (rc < 0)
        return refuse_on(r, rc, ENOENT, 401, "unauthorized");
    return 0;
}

int dispatch_for_key(struct request *r, handler_fn *handle)
{
    snprintf(r->actor, sizeof(r->actor), r->key.label[0] ? "%s (%s)" : "%s%s", r->key.label,
             r->key.id);
    bool decides = role_named(r->key.role) & DECIDERS;
    r->key_checked_us = monotonic_us();
    return tenants_find(r->places->store, r->key.tenant, &r->tenant, &r->err)
               ?: refuse_on(r, quota_count_request(&r->tenant, decides, &r->err), EDQUOT, 429, "rate_limited")
               ?: dispatch_admitted(r, (struct load){ .requests = !decides, .deciders_requests = decides }, handle);
}

int dispatch_admitted(struct request *r, struct load load, handler_fn *handle)
{
    int rc = or_over_quota(r, quota_take(&r->tenant, load, &r->err));
    if (rc < 0)
        return rc;
    if ((rc = handle(r)) < 0)
        reply_failure(r);
    /* Here, so that an answer that nobody reads counts against its tenant. */
    request_rest(r);
    r->is_answered = true;
    if (r->connection->output.len)
        reply_flush(&(struct request){ r->connection });
    quota_return(r->tenant.name, load);
    return rc;
}

int dispatch_check_role(struct request *r, unsigned roles)
{
    if (roles & role_named(r->key.role))
        return 0;
    return request_audit(r, "request.forbidden", r->parameters[0], r->route->path)
               ?: refuse(r, 403, "forbidden", "a key with the role %s may not do this",
                         r->key.role);
}

static int check_role(struct request *r)
{
    return dispatch_check_role(r, r->route->roles) ?: r->route->handle(r);
}

static int serve_api(struct request *r)
{
    int rc =
        refuse_on(r, http_request_read(&r->view, r->head, &r->err), EBADMSG, 400, "bad_request")
            ?: route_find(r);
    if (rc < 0 || r->route->roles == ANYONE)
        return rc ?: r->route->handle(r);
    if (is_from_another_origin(r))
        return refuse(r, 403, "cross_origin", "a page of another origin may not use this API");
    return authenticate(r) ?: dispatch_for_key(r, check_role);
}

static void log_request(const struct request *r, int rc, uint64_t us)
{
    bool is_ours = rc < 0 && !r->refusal_code;
    struct buf line = log_begin(is_ours ? "error" : "info", "request");
    json_add_span_member(&line, "method", utf8_cut(r->head->method, 32));
    json_add_span_member(&line, "path",
                         utf8_cut(r->view.path, r->hides_path ? 0 : MAX_LOGGED_PATH_BYTES));
    json_add_count_member(&line, "status", r->status);
    json_add_count_member(&line, "durationUs", us);
    json_add_text_member(&line, "peer", r->connection->peer);
    json_add_span_member(&line, "tenant", span_of(r->tenant.name));
    json_add_span_member(&line, "key", span_of(r->key.id));
    json_add_text_member(&line, "code", rc < 0 ? r->refusal_code : NULL);
    json_add_text_member(&line, "message", is_ours ? r->err.message : NULL);
    log_write(&line);
}

void dispatch_with(struct connection *connection, handler_fn *handle)
{
    uint64_t start_us = monotonic_us();
    struct request r = { connection, &connection->reader.head, .view.path = span_of("") };
    int rc = handle(&r);
    if (rc < 0 && !r.is_answered)
        reply_failure(&r);
    request_rest(&r);
    uint64_t us = monotonic_us() - start_us;
    metrics_count_request(r.route, r.status, us);
    log_request(&r, rc, us);
    http_request_free(&r.view);
    buf_free(&r.json);
    buf_free(&r.headers);
}

void dispatch(struct connection *connection)
{
    dispatch_with(connection, serve_api);
}
