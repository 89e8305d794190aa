#include "server/routes.h"

#include "base/text.h"

#include <errno.h>
#include <stdio.h>

#define SESSION "/v2/sandboxes/sessions/{sessionId}"
#define PISTON "/api/v2"

/* The first that matches counts. */
const struct route routes[] = {
    { "GET", "/", ANYONE, service_page },
    { "GET", "/assets/{name}", ANYONE, service_asset },
    { "GET", "/healthz", ANYONE, service_health },
    { "GET", "/health", ANYONE, service_health },
    { "GET", "/metrics", ANYONE, service_metrics },
    { "GET", "/openapi.json", ANYONE, service_openapi },

    { "GET", "/v1/tenant", READERS, tenant_get },
    { "GET", "/v1/audit", ADMIN, tenant_list_audit },
    { "GET", "/v1/keys", ADMIN, keys_get_list },
    { "POST", "/v1/keys", ADMIN, keys_post },
    { "DELETE", "/v1/keys/{keyId}", ADMIN, keys_delete },

    { "POST", "/v1/runs", WORKERS, runs_post },
    { "GET", "/v1/runs", READERS, runs_get_list },
    { "GET", "/v1/runs/{runId}", READERS, runs_get },
    { "GET", "/v1/runs/{runId}/events", READERS, runs_get_events },
    { "POST", "/v1/runs/{runId}/cancel", READERS, runs_cancel },

    { "GET", "/v1/approvals", READERS, inbox_list },
    { "GET", "/v1/approvals/{approvalId}", READERS, inbox_get },
    { "POST", "/v1/approvals/{approvalId}/approve", DECIDERS, inbox_approve },
    { "POST", "/v1/approvals/{approvalId}/deny", DECIDERS, inbox_deny },

    { "GET", "/v2/sandboxes/sessions", READERS, sessions_get_list },
    { "GET", SESSION, READERS, sessions_get },
    { "POST", SESSION "/stop", READERS, sessions_stop },
    { "POST", SESSION "/extend-timeout", WORKERS, sessions_extend },
    { "POST", SESSION "/network-policy", WORKERS, sessions_set_policy },
    { "POST", SESSION "/snapshot", WORKERS, snapshots_post },
    { "POST", SESSION "/cmd", WORKERS, commands_post },
    { "GET", SESSION "/cmd", READERS, commands_get_list },
    { "GET", SESSION "/cmd/{cmdId}", READERS, commands_get },
    { "GET", SESSION "/cmd/{cmdId}/logs", READERS, commands_get_logs },
    { "POST", SESSION "/cmd/{cmdId}/kill", WORKERS, commands_kill },
    { "POST", SESSION "/cmd/{cmdId}/stdin", WORKERS, commands_write },
    { "POST", SESSION "/fs/write", WORKERS, files_write },
    { "POST", SESSION "/fs/read", WORKERS, files_read },
    { "POST", SESSION "/fs/mkdir", WORKERS, files_make_folder },
    { "POST", SESSION "/interactive", WORKERS, terminal_post },
    /* It takes the token that the route above gives. */
    { "GET", SESSION "/terminal", ANYONE, terminal_connect },

    { "GET", "/v2/sandboxes/snapshots", READERS, snapshots_get_list },
    { "GET", "/v2/sandboxes/snapshots/tree", READERS, boxes_refuse_tree },
    { "GET", "/v2/sandboxes/snapshots/{snapshotId}", READERS, snapshots_get },
    { "DELETE", "/v2/sandboxes/snapshots/{snapshotId}", WORKERS, snapshots_delete },

    { "POST", "/v3/sandboxes", WORKERS, boxes_create },
    { "POST", "/v2/sandboxes", WORKERS, boxes_create },
    { "GET", "/v2/sandboxes", READERS, boxes_get_list },
    { "GET", "/v2/sandboxes/{name}", READERS, boxes_get },
    { "PATCH", "/v2/sandboxes/{name}", WORKERS, boxes_update },
    { "DELETE", "/v2/sandboxes/{name}", WORKERS, boxes_delete },
    { "POST", "/v2/sandboxes/{name}/fork", WORKERS, boxes_fork },
    { "GET", "/v2/sandboxes/{name}/network-log", READERS, boxes_get_log },

    { "POST", "/mcp", WORKERS, mcp_post },
    { "GET", "/mcp", WORKERS, mcp_get },
    { "DELETE", "/mcp", WORKERS, mcp_delete },

    { "GET", PISTON "/runtimes", READERS, piston_get_runtimes },
    { "POST", PISTON "/execute", WORKERS, piston_execute },
};

const size_t route_count = ARRAY_LEN(routes);

static const char *const role_names[] = { "agent", "approver", "admin", "anyone" };

unsigned role_named(const char *name)
{
    for (unsigned i = 0; 1U << i < ANYONE; i++)
        if (strcmp(name, role_names[i]) == 0)
            return 1U << i;
    return 0;
}

void server_print_routes(void)
{
    for (const struct route *route = routes; route < routes + route_count; route++) {
        printf("%s %s", route->method, route->path);
        for (unsigned i = 0; i < ARRAY_LEN(role_names); i++)
            if (route->roles & 1U << i)
                printf(" %s", role_names[i]);
        putchar('\n');
    }
}

static bool read_parameter(struct span segment, char out[PARAMETER_SIZE])
{
    auto_buf struct buf text = { 0 };
    percent_decode(&text, segment, false);
    if (!text.len || text.len >= PARAMETER_SIZE || !text_is_plain(buf_span(&text)))
        return false;
    memcpy(out, text.data, text.len + 1);
    return true;
}

static bool matches(struct request *r, const char *pattern)
{
    struct span wanted = span_of(pattern), given = r->view.path, part, segment;
    size_t count = 0;
    for (bool has_more = true; has_more;) {
        has_more = span_cut(&wanted, '/', &part);
        if (span_cut(&given, '/', &segment) != has_more ||
            !(span_starts(part, "{") ? read_parameter(segment, r->parameters[count++])
                                     : span_equal(part, segment)))
            return false;
    }
    return true;
}

static bool is_under(const struct request *r, const char *folder)
{
    struct span path = r->view.path;
    return span_starts(path, folder) &&
           (path.len == strlen(folder) || path.data[strlen(folder)] == '/');
}

int route_find(struct request *r)
{
    auto_buf struct buf methods = { 0 };
    const char *path = NULL;
    r->speaks_piston = is_under(r, PISTON);
    if (is_under(r, "/v1/drives") || is_under(r, "/v2/sandboxes/drives"))
        return refuse(r, 400, "unsupported",
                      "drives are not supported: use snapshots, or write files");
    for (const struct route *route = routes; route < routes + route_count; route++) {
        if (path ? strcmp(path, route->path) != 0 : !matches(r, route->path))
            continue;
        path = route->path;
        if (span_is(r->head->method, route->method) ||
            (route->roles == ANYONE && span_is(r->head->method, "HEAD"))) {
            r->route = route;
            return 0;
        }
        buf_printf(&methods, "%s%s", methods.len ? ", " : "", route->method);
    }
    if (!path)
        return refuse(r, 404, "not_found", "there is no such route");
    http_add_field(&r->headers, span_of("Allow"), buf_span(&methods));
    return refuse(r, 405, "method_not_allowed", "this route takes %s", buf_span(&methods).data);
}
