/* Starting, reloading and stopping. Sandboxes have their own supervisors, and outlive all three. */
#include "server/server.h"

#include "api/dispatch.h"
#include "api/metrics.h"
#include "base/json.h"
#include "base/locate.h"
#include "base/log.h"
#include "base/open_files.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "sandbox/network_authorities.h"
#include "server/listener.h"
#include "server/port_proxy.h"
#include "server/reload.h"
#include "server/streams.h"
#include "service/operator/maintenance.h"
#include "service/toolset.h"

#include <event2/event.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

enum {
    LOOK_EVERY_US = 10000,
    WANTED_DESCRIPTORS = 65536,
    FEW_DESCRIPTORS = 16384,
    /* The first that a service manager passes on. */
    ACTIVATED_FD = 3,
    /* By default each thread would get a heap of its own, and keep it. */
    HEAP_COUNT = 2,
    /* Or each commit gives pages back, and the next asks for them again. Upkeep trims the heap. */
    KEPT_HEAP_BYTES = 4 * 1024 * 1024
};

static struct server server;
static const struct server_settings *settings;
static struct listener api = { dispatch, &server }, ports = { port_proxy_serve, &server },
                       metrics = { metrics_serve_operator, &server };
static struct event_base *loop;
static struct event *stop_timer, *signals[3];
static uint64_t stop_deadline_us;

static void on_stopping(int fd, short events, void *data)
{
    bool is_idle = !thread_pool_busy_count() && !streams_are_awaited() &&
                   !service_metrics(server.service)->runs_under_way;
    if (is_idle || monotonic_us() >= stop_deadline_us)
        event_base_loopexit(loop, &(struct timeval){ 0, LOOK_EVERY_US });
}

static void on_stop_signal(int number, short events, void *data)
{
    /* A second signal ends the wait. */
    bool is_second = service_is_shutting_down(server.service);
    stop_deadline_us = is_second ? 0 : monotonic_us() + settings->grace_ms * 1000;
    service_begin_shutdown(server.service);
    listener_close(&api);
    listener_close(&ports);
    listener_close(&metrics);
    streams_begin_stop();
    event_add(stop_timer, &(struct timeval){ 0, LOOK_EVERY_US });
}

/* A connection keeps the certificate that it began with. */
static int load_certificate(struct error *err)
{
    SSL_CTX *tls;
    if (!settings->certificate)
        return 0;

    int rc = transport_load_certificate(settings->certificate, settings->private_key, &tls, err);
    if (rc < 0)
        return rc;

    uint64_t expiry_seconds = transport_certificate_expiry_seconds(tls);
    bool has_expired = expiry_seconds <= wall_ms() / 1000;
    if (has_expired && api.tls) {
        SSL_CTX_free(tls);
        return fail(err, ERR_INVALID, "%s has expired", settings->certificate);
    }
    if (has_expired)
        log_message("warn", "start", NULL, "the certificate has expired");

    SSL_CTX_free(api.tls);
    api.tls = ports.tls = tls;
    certificate_expiry_seconds = expiry_seconds;
    return 0;
}

static void on_reload_signal(int number, short events, void *data)
{
    struct error err;
    if (load_certificate(&err) < 0) {
        error_format(&err, 0, "the certificate stays as it was: %s", err.message);
        log_message("error", "reload", NULL, err.message);
    }
    reload_begin(server.service, settings->tools);
}

/* An eighth is kept for the store, workers, tools and connections that are idle. */
static void fit_descriptors(void)
{
    uint64_t limit = open_files_raise_to(WANTED_DESCRIPTORS);
    uint64_t request_count = admission_fit_descriptors(limit - limit / 8);
    listeners_limit(request_count + limit / 16);
    if (limit >= FEW_DESCRIPTORS)
        return;

    struct error notice;
    error_format(&notice, 0,
                 "the hard limit on open files (ulimit -Hn) is %llu, so the server can have only "
                 "%llu requests open: raise it to %d",
                 (unsigned long long)limit, (unsigned long long)request_count, WANTED_DESCRIPTORS);
    log_message("warn", "start", NULL, notice.message);
}

/* As sd_listen_fds(3) describes it. Before any child is started, which would inherit it. */
static int take_activated_socket(void)
{
    uint64_t pid;
    bool is_given = span_to_number(span_of(setting("LISTEN_PID")), INT32_MAX, &pid) &&
                    pid == (uint64_t)getpid() && setting("LISTEN_FDS");
    unsetenv("LISTEN_PID");
    unsetenv("LISTEN_FDS");
    unsetenv("LISTEN_FDNAMES");
    if (!is_given)
        return -1;

    evutil_make_socket_closeonexec(ACTIVATED_FD);
    evutil_make_socket_nonblocking(ACTIVATED_FD);
    return ACTIVATED_FD;
}

static void prepare_process(void)
{
    fit_descriptors();
    /* It holds every tenant's secrets in turn. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    mallopt(M_ARENA_MAX, HEAP_COUNT);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
    store_expect_threads();
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
}

static int open_service(struct error *err)
{
    server = (struct server){ NULL, settings->ports_url, settings->patience_ms };
    struct service_settings service = { .publishes_on_loopback = !settings->ports_url,
                                        .shares_images = settings->shares_images };
    int rc = service_open(&service, &server.service, err);
    if (rc < 0)
        return rc;

    rc = toolset_load(server.service, settings->tools, err);
    if (rc < 0)
        return rc;

    /* So that the operator hears of a bad file before a tenant does. */
    auto_buf struct buf authorities = { 0 };
    rc = network_read_authorities(&authorities, err);
    if (rc < 0)
        return rc;
    return maintenance_claim_home(server.service, err);
}

static int open_api(int activated_fd, struct error *err)
{
    int rc = load_certificate(err);
    if (rc < 0)
        return rc;

    if (activated_fd >= 0)
        rc = listener_adopt(&api, loop, activated_fd, err);
    else
        rc = listener_open(&api, loop, settings->listen, err);
    if (rc == 0 && !api.is_loopback && !api.tls)
        log_message("warn", "start", NULL,
                    "keys will cross the network in the clear: give --tls-cert and --tls-key, or "
                    "put a proxy with TLS in front");
    return rc;
}

static int open_other_listeners(struct error *err)
{
    int rc = 0;
    if (settings->metrics_listen)
        rc = listener_open(&metrics, loop, settings->metrics_listen, err);
    if (rc < 0 || !settings->ports_url)
        return rc;

    rc = port_proxy_set_up(settings->ports_url, err);
    if (rc < 0)
        return rc;
    return listener_open(&ports, loop, settings->ports_listen, err);
}

static int watch_signals(struct error *err)
{
    signals[0] = evsignal_new(loop, SIGTERM, on_stop_signal, NULL);
    signals[1] = evsignal_new(loop, SIGINT, on_stop_signal, NULL);
    signals[2] = evsignal_new(loop, SIGHUP, on_reload_signal, NULL);
    for (size_t i = 0; i < ARRAY_LEN(signals); i++)
        if (!signals[i] || event_add(signals[i], NULL) < 0)
            return fail_memory(err);

    /* `cordon serve` has blocked SIGHUP until now. */
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);

    stop_timer = event_new(loop, -1, EV_PERSIST, on_stopping, NULL);
    return stop_timer ? 0 : fail_memory(err);
}

static int start(struct error *err)
{
    int activated_fd = take_activated_socket();
    prepare_process();
    int rc = streams_create_loop(&loop, err);
    if (rc < 0)
        return rc;

    rc = open_service(err);
    if (rc < 0)
        return rc;

    rc = open_api(activated_fd, err);
    if (rc < 0)
        return rc;

    rc = open_other_listeners(err);
    if (rc < 0)
        return rc;

    rc = streams_set_up(loop, server.service, err);
    if (rc < 0)
        return rc;

    rc = watch_signals(err);
    if (rc < 0)
        return rc;
    return maintenance_start(server.service, settings->allows_emulation, settings->pool_size, err);
}

int server_run(const struct server_settings *given, struct error *err)
{
    settings = given;
    int rc = start(err);
    if (rc < 0)
        return rc;

    struct buf line = log_begin("info", "listening");
    json_add_text_member(&line, "url", api.url);
    json_add_span_member(&line, "portsListen", span_of(ports.url));
    json_add_span_member(&line, "metricsListen", span_of(metrics.url));
    log_write(&line);

    event_base_dispatch(loop);
    maintenance_stop(server.service);
    log_message("info", "stopped", NULL, NULL);
    return 0;
}
