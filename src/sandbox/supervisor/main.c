/* cordon-supervisor ID: one machine, from its boot to the removal of its last trace. */
#include "base/helpers.h"
#include "base/open_files.h"
#include "base/text.h"
#include "base/time.h"
#include "blobs/paths.h"
#include "channel/message.h"
#include "sandbox/machine_folder.h"
#include "sandbox/supervisor/boot.h"
#include "sandbox/supervisor/clocks.h"
#include "sandbox/supervisor/drives.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/supervisor/pausing.h"
#include "sandbox/supervisor/service_client.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/probe.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>

enum {
    /* For its clients, the connections to its ports, and the logs of its commands. */
    NEEDED_FILES = 1024
};

struct supervisor supervisor;

static struct event *wake_up_timer, *lease, *signals[3];
static bool has_booted;
static char session[OBJECT_ID_SIZE];

struct event *timer_new(event_callback_fn callback, void *data)
{
    struct event *timer = evtimer_new(supervisor.loop, callback, data);
    if (!timer)
        abort();
    return timer;
}

void timer_set(struct event *timer, uint64_t ms)
{
    evtimer_add(timer, (&(struct timeval){ (time_t)MIN(ms / 1000, (uint64_t)INT32_MAX),
                                           (suseconds_t)(ms % 1000) * 1000 }));
}

void supervisor_end(uint8_t failure, const char *format, ...)
{
    event_base_loopbreak(supervisor.loop);
    if (supervisor.is_ending)
        return;
    supervisor.is_ending = true;
    supervisor.failure = failure;
    va_list args;
    va_start(args, format);
    vsnprintf(supervisor.reason.message, sizeof(supervisor.reason.message), format, args);
    va_end(args);
}

void supervisor_end_paused(const char *reason)
{
    supervisor.is_paused = true;
    commands_announce_starting();
    supervisor_end(FAILURE_OURS, "%s", reason);
}

void supervisor_lose_guest(int code, const char *message)
{
    if (!supervisor.guest_is_lost) {
        supervisor.guest_is_lost = true;
        supervisor.loss_code = code;
        error_format(&supervisor.loss, 0, "%s", message);
        if (code == -EPIPE)
            vmm_explain_end(&supervisor.vmm, &supervisor.loss);
    }
    supervisor_end(FAILURE_OURS, "%s", supervisor.loss.message);
}

struct usage supervisor_usage(void)
{
    struct usage usage = jail_usage(&supervisor.vmm.jail);
    usage.ingress_bytes = supervisor.gateway_bytes[0] + supervisor.port_bytes[0];
    usage.egress_bytes = supervisor.gateway_bytes[1] + supervisor.port_bytes[1];
    return usage;
}

void supervisor_begin(const struct begin *begin)
{
    supervisor.keeps_running = begin->keeps_running;
    COPY_SPAN(session, begin->session);
    if (begin->tenant.len)
        COPY_SPAN(supervisor.boot.tenant, begin->tenant);
    clocks_begin(begin);
}

static void on_wake_up(int fd, short events, void *data)
{
}

void supervisor_run_once(uint64_t deadline_us)
{
    timer_set(wake_up_timer, (deadline_us - MIN(deadline_us, monotonic_us())) / 1000 + 1);
    event_base_loop(supervisor.loop, EVLOOP_ONCE);
    event_del(wake_up_timer);
}

static void on_lease_closed(int fd, short events, void *data)
{
    if (!supervisor.keeps_running)
        supervisor_lose_guest(0, "whoever started it has gone");
}

static void on_signal(int signal_number, short events, void *data)
{
    supervisor_end(FAILURE_OURS, "its supervisor got SIG%s", sigabbrev_np(signal_number));
}

static void on_hangup(int signal_number, short events, void *data)
{
    if (!has_booted || supervisor.is_ending)
        return;
    guest_reconnect();
    gateway_reconnect();
}

static bool set_up(void)
{
    auto_buf struct buf storage = { 0 };
    struct message message;
    if (message_receive(SUPERVISOR_LEASE, MAX_ASK_BYTES, host_deadline_us(1), &storage, &message) <
            0 ||
        message.type != ASK_BOOT ||
        !boot_decode(&(struct reader){ message.body }, &supervisor.boot))
        return false;
    signal(SIGPIPE, SIG_IGN);
    /* It may come to hold secrets. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    supervisor.vmm = NO_VMM;
    if (!(supervisor.loop = event_base_new()))
        return false;
    wake_up_timer = timer_new(on_wake_up, NULL);
    clocks_create();
    lease = event_new(supervisor.loop, SUPERVISOR_LEASE, EV_READ, on_lease_closed, NULL);
    signals[0] = evsignal_new(supervisor.loop, SIGTERM, on_signal, NULL);
    signals[1] = evsignal_new(supervisor.loop, SIGINT, on_signal, NULL);
    signals[2] = evsignal_new(supervisor.loop, SIGHUP, on_hangup, NULL);
    for (size_t i = 0; i < ARRAY_LEN(signals); i++)
        if (!signals[i] || event_add(signals[i], NULL) < 0)
            return false;
    return lease && event_add(lease, NULL) == 0;
}

static void write_files(void)
{
    struct error err = supervisor.loss, *reason = &supervisor.reason;
    if (!supervisor.guest_is_lost && guest_ask_and_wait(REQUEST_SHUT_DOWN, span_of(""), &err) == 0)
        return;
    supervisor.has_lost_writes = true;
    if (strcmp(err.message, reason->message) != 0)
        error_format(reason, 0, "%.100s, and %.200s", reason->message, err.message);
    error_format(reason, 0, "%.450s" LOST_WRITES_NOTE, reason->message);
}

/* If this fails, nothing listens on them until the sandbox wakes in another way. */
static void leave_ports_listening(void)
{
    struct port_list ports;
    ports_list(&ports);
    auto_paths struct paths paths;
    struct error ignored;
    if (paths_open(&paths, &ignored) < 0 || !ports.count)
        return;

    auto_close int fd = openat(paths.memory_fd, supervisor.id, O_PATH | O_CLOEXEC);
    port_listener_start(fd, supervisor.id, &ports, buf_span(&egress.context.environment), &ignored);
}

static void stop_machine(void)
{
    clients_detach();
    commands_abandon();
    if (supervisor.is_paused)
        leave_ports_listening();
    ports_close(0);
    gateway_stop();
    /* Now, so that it is ready by the time that the VMM has gone. */
    struct error ignored;
    service_client_start(&ignored);
    if (supervisor.keeps_running && !supervisor.is_paused)
        write_files();
    guest_disconnect();
    vmm_free(&supervisor.vmm);
    drives_release_volumes();
}

/* If this fails, the next sweep does the rest. The disk's lock goes last, to mark the end. */
static void clean_up(void)
{
    auto_paths struct paths paths;
    struct error ignored;
    struct usage usage = supervisor_usage();
    service_client_record_end(&usage, supervisor.has_lost_writes, session,
                              supervisor.reason.message);
    if (paths_open(&paths, &ignored) == 0)
        machine_folder_remove(&paths, supervisor.id, SUPERVISOR_FOLDER);
    close(SUPERVISOR_FOLDER);
    close(SUPERVISOR_DISK);
}

static void on_last_answers_overdue(int fd, short events, void *is_overdue)
{
    *(bool *)is_overdue = true;
}

static void send_last_answers(void)
{
    auto_buf struct buf body = { 0 };
    struct usage usage = supervisor_usage();
    if (has_booted)
        usage_encode(&body, &usage);
    else
        buf_printf(&body, "%c%s", supervisor.failure, supervisor.reason.message);
    message_send(SUPERVISOR_LEASE, has_booted ? ANSWER_DONE : ANSWER_FAILED, buf_span(&body));

    clients_report_end();
    bool is_overdue = false;
    struct event *deadline = timer_new(on_last_answers_overdue, &is_overdue);
    timer_set(deadline, host_patience_ms());
    while (peer_count() && !is_overdue)
        event_base_loop(supervisor.loop, EVLOOP_ONCE);
    event_free(deadline);
}

static void inherit_helpers(void)
{
    helper_inherit(HELPER_GATEWAY, SUPERVISOR_GATEWAY);
    helper_inherit(HELPER_SERVICE, SUPERVISOR_SERVICE);
    helper_inherit(HELPER_KERNEL, SUPERVISOR_KERNEL);
    helper_inherit(HELPER_INITRD, SUPERVISOR_INITRD);
}

static void report_boot(void)
{
    auto_buf struct buf report = { 0 };
    boot_encode_report(&report);
    message_send(SUPERVISOR_LEASE, ANSWER_DONE, buf_span(&report));
}

static int print_probe(void)
{
    auto_buf struct buf version = { 0 };
    struct error err;
    int rc = vmm_driver()->probe(&version, &err);
    puts(rc < 0 ? err.message : buf_span(&version).data);
    return rc < 0;
}

int main(int argc, char **argv)
{
    prctl(PR_SET_NAME, argv[0]);
    inherit_helpers();
    if (argc == 3 && strcmp(argv[0], "cordon-adopter") == 0)
        return adopter_run(argv[1], argv[2]);
    if (argc == 2 && strcmp(argv[1], PROBE_FLAG) == 0)
        return print_probe();
    if (argc != 2 || fcntl(SUPERVISOR_IMAGE, F_GETFD) < 0 || !set_up()) {
        fputs("cordon-supervisor is for cordon to start\n", stderr);
        return 2;
    }
    supervisor.id = argv[1];
    supervisor.name = machine_name(supervisor.id, SUPERVISOR_FOLDER);
    struct error err;
    uint64_t files_limit = open_files_raise();
    if (open_files_check(files_limit, NEEDED_FILES, "a sandbox", &err) < 0)
        boot_add_notice(err.message);
    if (boot_machine() && clients_listen(&err) < 0)
        supervisor_end(FAILURE_OURS, "%s", err.message);
    has_booted = !supervisor.is_ending;
    if (has_booted)
        report_boot();
    while (!supervisor.is_ending) {
        event_base_dispatch(supervisor.loop);
        pausing_serve();
    }
    stop_machine();
    clean_up();
    send_last_answers();
    return 0;
}
