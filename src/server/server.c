/* Starting, and stopping. Sandboxes have their own supervisors, so neither touches them. */
#include "server/server.h"

#include "api/dispatch.h"
#include "base/json.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "server/listener.h"
#include "server/port_proxy.h"
#include "service/operator/maintenance.h"
#include "tools/tools_file.h"

#include <event2/event.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

enum {
    LOOK_EVERY_US = 10000,
    /* By default each thread would get a heap of its own, and keep it. */
    HEAP_COUNT = 2,
    /* Or each commit gives pages back, and the next asks for them again. Upkeep trims the heap. */
    KEPT_HEAP_BYTES = 4 * 1024 * 1024
};

static struct server server;
static struct tools tools = { .folder_fd = -1 };
static struct listener api = { dispatch, &server }, ports = { port_proxy_serve, &server };
static struct event_base *loop;
static struct event *stop_timer, *signals[2];
static uint64_t grace_ms, stop_deadline_us;

static void on_stopping(int fd, short events, void *data)
{
    bool is_idle = !thread_pool_busy_count() && !service_metrics(server.service)->runs_under_way;
    if (is_idle || monotonic_us() >= stop_deadline_us)
        event_base_loopexit(loop, &(struct timeval){ 0, LOOK_EVERY_US });
}

static void on_signal(int number, short events, void *data)
{
    /* A second signal ends the wait. */
    bool is_second = service_is_shutting_down(server.service);
    stop_deadline_us = is_second ? 0 : monotonic_us() + grace_ms * 1000;
    service_begin_shutdown(server.service);
    listener_close(&api);
    listener_close(&ports);
    event_add(stop_timer, &(struct timeval){ 0, LOOK_EVERY_US });
}

static void prepare_process(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = MIN(files.rlim_max, (rlim_t)65536);
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* It holds every tenant's secrets in turn. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    mallopt(M_ARENA_MAX, HEAP_COUNT);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
    store_expect_threads();
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
}

static int load_tools(const char *path, struct error *err)
{
    if (path && tools_load(&tools, path, err) < 0)
        return ERR_INVALID;

    /* They have been listed, and each tenant gets its own. */
    tools_rest(&tools);
    if (tools.warnings.len)
        log_message("warn", "tools", NULL, tools.warnings.data);
    return 0;
}

static int open_service(const struct server_settings *settings, struct error *err)
{
    int rc = load_tools(settings->tools, err);
    if (rc < 0)
        return rc;

    server = (struct server){ NULL, &tools, settings->ports_url, settings->patience_ms };
    struct service_settings service = { &tools, .publishes_on_loopback = !settings->ports_url };
    rc = service_open(&service, &server.service, err);
    if (rc < 0)
        return rc;
    return maintenance_claim_home(server.service, err);
}

static int open_listeners(const struct server_settings *settings, struct error *err)
{
    int rc = 0;
    if (settings->certificate)
        rc =
            transport_load_certificate(settings->certificate, settings->private_key, &api.tls, err);
    if (rc < 0)
        return rc;

    rc = listener_open(&api, loop, settings->listen, err);
    if (rc < 0)
        return rc;
    if (!api.is_loopback && !api.tls)
        log_message("warn", "start", NULL,
                    "keys will cross the network in the clear: give --tls-cert and --tls-key, or "
                    "put a proxy with TLS in front");
    if (!settings->ports_url)
        return 0;

    rc = port_proxy_set_up(settings->ports_url, err);
    if (rc < 0)
        return rc;
    ports.tls = api.tls;
    return listener_open(&ports, loop, settings->ports_listen, err);
}

static int watch_signals(struct error *err)
{
    signals[0] = evsignal_new(loop, SIGTERM, on_signal, NULL);
    signals[1] = evsignal_new(loop, SIGINT, on_signal, NULL);
    stop_timer = event_new(loop, -1, EV_PERSIST, on_stopping, NULL);
    if (!stop_timer || !signals[0] || !signals[1] || event_add(signals[0], NULL) < 0 ||
        event_add(signals[1], NULL) < 0)
        return fail_memory(err);
    return 0;
}

static int start(const struct server_settings *settings, struct error *err)
{
    prepare_process();
    grace_ms = settings->grace_ms;
    loop = event_base_new();
    if (!loop)
        return fail_errno(err, -errno, "cannot start");

    int rc = open_service(settings, err);
    if (rc < 0)
        return rc;

    rc = open_listeners(settings, err);
    if (rc < 0)
        return rc;

    rc = watch_signals(err);
    if (rc < 0)
        return rc;
    return maintenance_start(server.service, settings->allows_emulation, settings->pool_size, err);
}

int server_run(const struct server_settings *settings, struct error *err)
{
    int rc = start(settings, err);
    if (rc < 0)
        return rc;

    struct buf line = log_begin("info", "listening");
    json_add_text_member(&line, "url", api.url);
    json_add_span_member(&line, "portsListen", span_of(ports.url));
    log_write(&line);

    event_base_dispatch(loop);
    maintenance_stop(server.service);
    log_message("info", "stopped", NULL, NULL);
    return 0;
}
