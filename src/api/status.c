/* The HTTP status of each error that any API can meet. */
#include "api/api.h"

static const struct status common[] = {
    { ERR_INVALID, 400, "bad_request" },
    { ERR_UNSUPPORTED, 400, "unsupported" },
    { ERR_UNAUTHORIZED, 401, "unauthorized" },
    { ERR_FORBIDDEN, 403, "forbidden" },
    { ERR_SUSPENDED, 403, "tenant_suspended" },
    { ERR_NO_SANDBOXES, 403, "sandboxes_unavailable" },
    { ERR_NOT_FOUND, 404, "not_found" },
    { ERR_STALE_EPOCH, 409, "conflict" },
    { ERR_NOT_RUNNING, 410, "sandbox_stopped" },
    { ERR_TOO_LARGE, 413, "too_large" },
    { ERR_OVER_QUOTA, 429, "quota_exceeded" },
    { ERR_OVER_RATE, 429, "rate_limited" },
    { ERR_CALLER_GONE, 499, "gone" },
    { ERR_SHUTTING_DOWN, 503, "stopping" },
    { ERR_NOT_STORED, 503, "store_failed" },
    { 0 },
};

static const struct status *find_status(const struct status *statuses, int error)
{
    for (const struct status *status = statuses; status && status->error; status++)
        if (status->error == error)
            return status;
    return NULL;
}

const struct status *request_status(const struct request *r, int error)
{
    if (error == ERR_REFUSED)
        return &r->refusal;
    const struct status *own = r->api ? find_status(r->api->statuses, error) : NULL;
    return own ?: find_status(common, error);
}

struct status request_explain(const struct request *r, int error)
{
    static const struct status internal = { ERR_INTERNAL, 500, "internal_error",
                                            "the server failed: its log says why" };
    /* A private server has no log, and nothing to keep from its operator. */
    bool tells_all = r->server->program;
    const struct status *known = request_status(r, error);
    struct status status = known ? *known : internal;
    if (!status.message || tells_all)
        status.message = r->err.message;
    return status;
}
