/* Starting, and stopping. Sandboxes have their own supervisors, so neither touches them. */
#include "server/server.h"

#include "base/json.h"
#include "base/log.h"
#include "base/time.h"
#include "server/chores.h"
#include "server/metrics.h"
#include "server/runs/runner.h"
#include "server/sandboxes/service.h"
#include "server/webhook.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/resource.h>

enum {
    LOOK_EVERY_US = 10000,
    /* By default each thread would get a heap of its own, and keep it. */
    HEAP_COUNT = 2,
    /* Or each commit gives pages back, and the next asks for them again. A chore trims the heap. */
    KEPT_HEAP_BYTES = 4 * 1024 * 1024
};

struct server server = { .tools = { .folder_fd = -1 } };

static struct door api = { dispatch }, ports = { visits_dispatch };
static struct event *stop_timer, *signals[2];
static uint64_t stop_deadline_us;

static void on_stopping(int fd, short events, void *loop)
{
    if ((!threads_busy_count() && !metrics.runs_under_way) || monotonic_us() >= stop_deadline_us)
        event_base_loopexit(loop, &(struct timeval){ 0, LOOK_EVERY_US });
}

/* A second signal ends the wait. */
static void on_signal(int number, short events, void *data)
{
    stop_deadline_us = server.is_stopping ? 0 : monotonic_us() + server.settings.grace_ms * 1000;
    server.is_stopping = true;
    eventfd_write(server.stopping_fd, 1);
    door_close(&api);
    door_close(&ports);
    event_add(stop_timer, &(struct timeval){ 0, LOOK_EVERY_US });
}

/* Two would both take up the same runs, and each count only its own part of a quota. */
static int claim_home(struct error *err)
{
    auto_borrowed struct places *places = NULL;
    int rc = places_borrow(&places, err);
    if (rc < 0)
        return rc;
    /* A lock of this kind is not inherited, so it ends with this very process. */
    int fd = openat(places->home_fd, "server-lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && lockf(fd, F_TLOCK, 0) == 0)
        return 0;
    return errno == EAGAIN || errno == EACCES
               ? fail(err, -EBUSY, "another server is using %s", places->home)
               : fail_errno(err, -errno, "cannot lock %s", places->home);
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

static int open_doors(struct event_base *loop, struct error *err)
{
    const struct server_settings *settings = &server.settings;
    int rc = settings->certificate ? wire_load_certificate(settings->certificate,
                                                           settings->private_key, &api.tls, err)
                                   : 0;
    ports.tls = api.tls;
    if (rc < 0 || (rc = door_open(&api, loop, settings->listen, err)) < 0)
        return rc;
    if (!api.is_loopback && !api.tls)
        log_message("warn", "start", NULL,
                    "keys will cross the network in the clear: give --tls-cert and --tls-key, or "
                    "put a proxy with TLS in front");
    if (!settings->ports_url)
        return 0;
    return visits_check_url(settings->ports_url, err)
               ?: door_open(&ports, loop, settings->ports_listen, err);
}

static int watch_signals(struct event_base *loop, struct error *err)
{
    signals[0] = evsignal_new(loop, SIGTERM, on_signal, NULL);
    signals[1] = evsignal_new(loop, SIGINT, on_signal, NULL);
    stop_timer = event_new(loop, -1, EV_PERSIST, on_stopping, loop);
    return stop_timer && signals[0] && signals[1] && event_add(signals[0], NULL) == 0 &&
                   event_add(signals[1], NULL) == 0
               ? 0
               : fail(err, -ENOMEM, "out of memory");
}

int server_run(const struct server_settings *settings, struct error *err)
{
    server.settings = *settings;
    prepare_process();
    static struct event_base *loop;
    if (!(loop = event_base_new()) || (server.stopping_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return fail_errno(err, -errno, "cannot start");
    int rc = settings->tools ? tools_load(&server.tools, settings->tools, err) : 0;
    if (rc < 0)
        return fail(err, -EINVAL, "%s", err->message);
    /* They have been listed, and each tenant gets its own. */
    tools_rest(&server.tools);
    if (server.tools.warnings.len)
        log_message("warn", "tools", NULL, server.tools.warnings.data);
    if ((rc = claim_home(err)) < 0 || (rc = open_doors(loop, err)) < 0 ||
        (rc = webhooks_set_up(err)) < 0 || (rc = watch_signals(loop, err)) < 0 ||
        (rc = runner_start(err)) < 0)
        return rc;
    boxes_check_host();
    if (!chores_start() || !spares_start() || !boxes_start_tending())
        return fail(err, -EAGAIN, "cannot start a thread");

    struct buf line = log_begin("info", "listening");
    json_add_text_member(&line, "url", api.url);
    json_add_span_member(&line, "portsListen", span_of(ports.url));
    log_write(&line);
    event_base_dispatch(loop);
    runner_stop();
    spares_stop();
    log_message("info", "stopped", NULL, NULL);
    return 0;
}
