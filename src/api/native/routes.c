/* Cordon's own API: runs, approvals, images and a tenant's keys, with the page and the health
 * check. */
#include "api/api.h"
#include "api/native/native.h"

static const struct route routes[] = {
    { "GET", "/", ANYONE, get_page },
    { "GET", "/assets/{name}", ANYONE, get_asset },
    { "GET", "/healthz", ANYONE, get_health },
    { "GET", "/health", ANYONE, get_health },
    { "GET", "/metrics", ANYONE, get_metrics },
    { "GET", "/openapi.json", ANYONE, get_openapi },

    { "GET", "/v1/tenant", MAY_READ, get_tenant },
    { "GET", "/v1/usage", MAY_READ, get_usage },
    { "GET", "/v1/audit", MAY_ADMINISTER, get_audit },
    { "GET", "/v1/keys", MAY_ADMINISTER, get_keys },
    { "POST", "/v1/keys", MAY_ADMINISTER, post_key },
    { "POST", "/v1/keys/{keyId}/rotate", MAY_ADMINISTER, rotate_key },
    { "DELETE", "/v1/keys/{keyId}", MAY_ADMINISTER, delete_key },

    { "POST", "/v1/runs", MAY_WORK, post_run },
    { "GET", "/v1/runs", MAY_READ, get_runs },
    { "GET", "/v1/runs/{runId}", MAY_READ, get_run },
    { "GET", "/v1/runs/{runId}/events", MAY_READ, get_run_events },
    { "POST", "/v1/runs/{runId}/cancel", MAY_READ, cancel_run },

    { "POST", "/v1/images", MAY_WORK, pull_image },
    { "POST", "/v1/image-imports", MAY_WORK, import_image },
    { "POST", "/v1/image-builds", MAY_WORK, build_image },
    { "GET", "/v1/images", MAY_READ, get_images },
    { "GET", "/v1/images/{imageId}", MAY_READ, get_image },
    { "GET", "/v1/images/{imageId}/log", MAY_READ, get_image_log },
    { "DELETE", "/v1/images/{imageId}", MAY_WORK, delete_image },

    { "GET", "/v1/approvals", MAY_READ, get_approvals },
    { "GET", "/v1/approvals/{approvalId}", MAY_READ, get_approval },
    { "POST", "/v1/approvals/{approvalId}/approve", MAY_DECIDE, approve },
    { "POST", "/v1/approvals/{approvalId}/deny", MAY_DECIDE, deny },
    { 0 },
};

static const struct status statuses[] = {
    { ERR_IDEMPOTENCY_KEY_REUSED, 409, "idempotency_key_reused" },
    { ERR_ALREADY_DECIDED, 409, "already_decided" },
    { 0 },
};

const struct api native_api = { routes, statuses };
