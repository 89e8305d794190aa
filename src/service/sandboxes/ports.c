/* A sandbox's published ports. */
#include "base/log.h"
#include "service/sandboxes/internal.h"

bool ports_next(struct span *rest, uint32_t *guest_port, uint32_t *host_port)
{
    struct span host, guest;
    uint64_t numbers[2] = { 0 };
    if (!span_cut(rest, ' ', &host))
        return false;
    span_cut(&host, ':', &guest);
    span_to_number(guest, UINT16_MAX, &numbers[0]);
    span_to_number(host, UINT16_MAX, &numbers[1]);
    *guest_port = (uint32_t)numbers[0];
    *host_port = (uint32_t)numbers[1];
    return true;
}

bool ports_find(const char *ports, uint32_t guest_port, uint32_t *host_port)
{
    struct span rest = span_of(ports);
    for (uint32_t each; ports_next(&rest, &each, host_port);)
        if (each == guest_port)
            return true;
    *host_port = 0;
    return false;
}

static int unpublish_unwanted(const struct sandbox *sandbox, struct error *err)
{
    struct span routes = span_of(sandbox->session.routes);
    uint32_t guest_port, host_port;
    int rc = 0;
    while (rc == 0 && ports_next(&routes, &guest_port, &host_port))
        if (!ports_find(sandbox->row.ports, guest_port, &host_port))
            rc = machine_unpublish(&sandbox->machine, guest_port, err);
    return rc;
}

static void add_route(char routes[PORTS_SIZE], uint32_t guest_port, uint32_t host_port)
{
    snprintf(strchr(routes, '\0'), sizeof("65535:65535 "), "%u:%u ", (uint16_t)guest_port,
             (uint16_t)host_port);
}

/* Another program may have taken one of the host's ports meanwhile. */
void ports_confirm(struct sandbox *sandbox)
{
    char routes[PORTS_SIZE] = "";
    struct span earlier = span_of(sandbox->session.routes);
    struct error ignored;
    for (uint32_t guest_port, host_port; ports_next(&earlier, &guest_port, &host_port);)
        if (host_port && machine_publish(&sandbox->machine, &host_port, guest_port, &ignored) == 0)
            add_route(routes, guest_port, host_port);
    COPY_TEXT(sandbox->session.routes, routes);
}

int ports_publish_all(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    char routes[PORTS_SIZE] = "";
    struct span wanted = span_of(sandbox->row.ports);
    uint32_t guest_port, host_port;
    int rc = unpublish_unwanted(sandbox, err);
    while (rc == 0 && ports_next(&wanted, &guest_port, &host_port)) {
        ports_find(sandbox->session.routes, guest_port, &host_port);
        if (!host_port && context->service->settings.publishes_on_loopback)
            rc = machine_publish(&sandbox->machine, &host_port, guest_port, err);
        add_route(routes, guest_port, host_port);
    }
    COPY_TEXT(sandbox->session.routes, routes);
    return rc;
}

bool ports_are_missing(const struct context *context, const struct sandbox *sandbox)
{
    return context->service->settings.publishes_on_loopback &&
           session_is_running(&sandbox->session) && strstr(sandbox->session.routes, ":0 ");
}

int ports_publish_missing(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    struct session_row stored = sandbox->session;
    int rc = ports_publish_all(context, sandbox, err);
    if (rc == 0)
        rc = session_save(context, sandbox, err);
    if (rc == 0)
        return 0;

    /* Or each later try would open more listeners. */
    struct span routes = span_of(sandbox->session.routes);
    struct error ignored;
    for (uint32_t guest_port, host_port; ports_next(&routes, &guest_port, &host_port);)
        if (host_port)
            machine_unpublish(&sandbox->machine, guest_port, &ignored);
    sandbox->session = stored;
    return rc;
}

static int find_published(const struct context *context, struct span route_key, uint32_t port,
                          struct sandbox *out, struct error *err)
{
    int rc = sandbox_row_find_by_route(context->store, route_key, &out->row, err);
    if (rc < 0)
        return rc;
    if (!sandbox_is_created(&out->row) || !ports_find(out->row.ports, port, &(uint32_t){ 0 }))
        return ERR_NOT_FOUND;
    return sandbox_load(context, out->row.id, out, err);
}

int sandboxes_connect_port(struct service *service, struct span route_key, uint32_t port,
                           struct port_socket *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = find_published(&context, route_key, port, &sandbox, err);
    if (rc == ERR_NOT_FOUND)
        return fail(err, rc, "no sandbox has published this address");
    if (rc < 0)
        return rc;

    /* Before any wait for its supervisor, so that one tenant's cannot hold every thread. */
    COPY_TEXT(out->tenant, sandbox.row.tenant);
    rc = admission_begin_port(out->tenant, &out->admission, err);
    if (rc < 0)
        return rc;
    rc = sandbox_find_machine(&context, &sandbox, err);
    bool is_paused = rc < 0 && sandbox_is_paused(&context, &sandbox.row);
    if (is_paused)
        rc = sandbox_wake_for_port(&context, &sandbox, err);
    if (rc < 0 && is_paused)
        log_message("warn", "sandbox", sandbox.row.id, err->message);
    if (rc < 0)
        return fail(err, ERR_NOT_RUNNING,
                    is_paused ? "the sandbox is paused, and could not be woken"
                              : "the sandbox has stopped");

    context_close(&context);
    out->fd = machine_connect(&sandbox.machine, port, err);
    if (out->fd < 0)
        return fail(err, ERR_GUEST_FAILED, "nothing in the sandbox took the connection");
    return 0;
}

void port_socket_close(struct port_socket *socket)
{
    close_fd(&socket->fd);
    admission_end(&socket->admission);
    *socket = NO_PORT_SOCKET;
}
