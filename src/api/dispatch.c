/*
 * The key alone decides the tenant, and is checked before any of the body is read. There are no
 * cookies, so no other site can borrow a person's authority.
 */
#include "api/dispatch.h"

#include "api/metrics.h"
#include "api/reply.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "service/tenants/keys.h"
#include "service/tenants/tenants.h"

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
 * Some APIs' clients can send a key only inside their URL, which makes it a password or a user's
 * name. We never ask for Basic, so no browser prompts for a key, or keeps one for another site to
 * borrow.
 */
static bool find_key(const struct request *r, struct buf *decoded, struct span *secret)
{
    struct span scheme, user;
    if (http_find(r->head, "authorization", secret) != 1 || !span_cut(secret, ' ', &scheme))
        return false;
    if (!r->api->takes_key_in_url || !span_is_caseless(scheme, "basic"))
        return span_is_caseless(scheme, "bearer");
    if (!base64_decode(decoded, text_trim(*secret), BASE64_PADDED))
        return false;
    *secret = buf_span(decoded);
    span_cut(secret, ':', &user);
    *secret = secret->len ? *secret : user;
    return true;
}

static int identify(struct request *r)
{
    auto_buf struct buf decoded = { 0 };
    struct span secret;
    if (!find_key(r, &decoded, &secret))
        return fail(&r->err, ERR_UNAUTHORIZED, "send a key, as Authorization: Bearer KEY%s",
                    r->api->takes_key_in_url ? " or in the URL, as in http://KEY@HOST" : "");
    return keys_authenticate(r->service, text_trim(secret), &r->caller, &r->err);
}

int dispatch_for_caller(struct request *r, handler_fn *handle)
{
    struct span parent;
    if (http_find(r->head, "traceparent", &parent) == 1)
        r->caller.trace = trace_context_from_header(parent);

    r->key_checked_us = monotonic_us();
    int rc = admission_begin(&r->caller, &r->admission, &r->err);
    if (rc < 0)
        return rc;
    return handle(r);
}

int dispatch_authorize(struct request *r, enum permission permission)
{
    return tenants_authorize(r->service, &r->caller, permission, r->parameters[0], r->route->path,
                             &r->err);
}

static int serve_if_authorized(struct request *r)
{
    int rc = dispatch_authorize(r, r->route->permission);
    if (rc < 0)
        return rc;
    return r->route->handle(r);
}

/* It has no key to lapse, and no rate. */
static int serve_operator(struct request *r)
{
    r->caller = *r->server->program->caller;
    r->caller.tenant.max_rate = UINT64_MAX;
    int rc = admission_begin(&r->caller, &r->admission, &r->err);
    if (rc < 0)
        return rc;
    return r->route->handle(r);
}

static int serve_route(struct request *r)
{
    int rc = request_read_target(r);
    if (rc < 0)
        return rc;

    rc = route_find(r);
    if (rc < 0)
        return rc;
    if (r->server->program)
        return serve_operator(r);
    if (r->route->permission == ANYONE)
        return r->route->handle(r);
    if (is_from_another_origin(r))
        return refuse(r, 403, "cross_origin", "a page of another origin may not use this API");

    rc = identify(r);
    if (rc == ERR_UNAUTHORIZED)
        buf_add_str(&r->headers, "WWW-Authenticate: Bearer\r\n");
    if (rc < 0)
        return rc;
    return dispatch_for_caller(r, serve_if_authorized);
}

static void log_request(const struct request *r, int rc, uint64_t us)
{
    const struct status *status = rc < 0 ? request_status(r, rc) : NULL;
    bool is_ours = rc < 0 && !status;
    struct buf line = log_begin(is_ours ? "error" : "info", "request");
    json_add_span_member(&line, "method", utf8_cut(r->head->method, 32));
    json_add_span_member(&line, "path",
                         utf8_cut(r->view.path, r->hides_path ? 0 : MAX_LOGGED_PATH_BYTES));
    json_add_count_member(&line, "status", r->status);
    json_add_count_member(&line, "durationUs", us);
    json_add_text_member(&line, "peer", r->connection->peer);
    json_add_span_member(
        &line, "tenant",
        span_of(r->caller.tenant.name[0] ? r->caller.tenant.name : r->caller.key.tenant));
    json_add_span_member(&line, "key", span_of(r->caller.key.id));
    json_add_text_member(&line, "code", status ? status->code : NULL);
    json_add_text_member(&line, "message", is_ours ? r->err.message : NULL);
    log_write(&line);
}

static void finish(struct request *r, int rc)
{
    uint64_t us = monotonic_us() - r->started_us;
    r->connection->request = NULL;
    request_stream_end(r);
    if (r->admission.account && r->status)
        metrics_count_tenant_request(r->caller.tenant.name, r->status);
    admission_end(&r->admission);
    metrics_count_request(r->route, r->status, us);
    if (!r->server->program)
        log_request(r, rc, us);
    http_request_free(&r->view);
    buf_free(&r->json);
    buf_free(&r->headers);
    free(r);
}

void dispatch_stream(struct connection *connection)
{
    struct request *r = connection->request;
    if (request_stream_advance(r))
        finish(r, r->stream.result);
    else
        admission_give_back(&r->admission, RESOURCE_THREAD);
}

void dispatch_with(struct connection *connection, handler_fn *handle)
{
    struct request *r = connection->request = malloc(sizeof(*r));
    if (!r) {
        reply_add_lone_error(&connection->output, 503, "overloaded", "the server lacks memory");
        connection->closes = true;
        return;
    }
    *r = (struct request){ connection,
                           &connection->reader.head,
                           connection->server,
                           connection->server->service,
                           .view.path = span_of(""),
                           .started_us = monotonic_us() };
    int rc = handle(r);
    if (rc >= 0 && r->stream.type) {
        buf_free(&r->json);
        admission_give_back(&r->admission, RESOURCE_LARGE_BODY);
        buf_free(&connection->body);
        if (!connection->input.len)
            buf_free(&connection->input);
        dispatch_stream(connection);
        return;
    }

    if (rc < 0)
        reply_failure(r, rc);
    /* Here, so that an answer that nobody reads counts against its tenant. */
    if (r->admission.holds[RESOURCE_THREAD] && connection->output.len)
        connection_flush(connection);
    finish(r, rc);
}

void dispatch(struct connection *connection)
{
    dispatch_with(connection, serve_route);
}
