/* The gateway's process. It may have been taken over, so its reports are checked like a guest's. */
#include "base/helpers.h"
#include "base/locate.h"
#include "base/text.h"
#include "channel/message.h"
#include "sandbox/network_log.h"
#include "sandbox/supervisor/authorities.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/vmm/host.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum {
    MAX_UNREAD_ORDER_BYTES = 16 * MAX_ORDER_BYTES
};

struct egress egress = { .logs_fd = -1 };

static struct {
    struct event *first_byte;
    struct handshake *handshake;
    struct event *reconnect_deadline; /* Only while it reconnects. */
    bool is_killed;
    uint64_t earlier_bytes[2]; /* The traffic of the gateways that this one has replaced. */
    pid_t pid;
    struct peer *peer;
    struct evbuffer *input;
    int errors_fd;
    struct error end; /* Why it is no more. */
} gateway = { .errors_fd = -1 };

static int add_to_log(uint32_t port, const struct span fields[LOG_FIELD_COUNT])
{
    struct log_name name = network_log_name(egress.sandbox, supervisor.id);
    return network_log_add(egress.logs_fd, &name, port, fields);
}

void gateway_log(const char *reason)
{
    add_to_log(0, (struct span[LOG_FIELD_COUNT]){ [LOG_KIND] = span_of("gateway"),
                                                  [LOG_VERDICT] = span_of("fail"),
                                                  [LOG_REASON] = span_of(reason) });
}

void gateway_kill(const char *reason)
{
    if (!gateway.pid || gateway.is_killed)
        return;
    gateway.is_killed = true;
    error_format(&gateway.end, 0, "%s", reason);
    kill(gateway.pid, SIGKILL);
}

static bool on_decision(struct reader *in)
{
    uint32_t port;
    struct span fields[LOG_FIELD_COUNT];
    bool is_valid = read_u32(in, &port);
    for (size_t i = 0; is_valid && i < LOG_FIELD_COUNT; i++)
        is_valid = read_field(in, &fields[i]) && fields[i].len <= MAX_LOG_FIELD_BYTES;
    if (!is_valid)
        return false;

    int rc = add_to_log(port, fields);
    if (rc == ERR_OVER_QUOTA)
        gateway_kill("its log has as many denied or injected requests as it can keep in a day");
    else if (rc < 0)
        gateway_kill("its log could not be written");
    return true;
}

static bool on_traffic(struct reader *in)
{
    for (size_t i = 0; i < ARRAY_LEN(supervisor.gateway_bytes); i++) {
        uint64_t bytes;
        if (!read_u64(in, &bytes))
            return false;
        supervisor.gateway_bytes[i] = gateway.earlier_bytes[i] + bytes;
    }
    return true;
}

static void on_reports(void *owner, struct span bytes)
{
    static bool (*const handlers[REPORT_TYPE_END])(struct reader * in) = {
        [REPORT_APPLIED] = policy_change_on_applied,
        [REPORT_REFUSED] = policy_change_on_refused,
        [REPORT_DECISION] = on_decision,
        [REPORT_NEED] = renewal_on_need,
        [REPORT_HOLD] = held_on_hold,
        [REPORT_WITHDRAW] = held_on_withdraw,
        [REPORT_TRAFFIC] = on_traffic,
        [REPORT_AUTHORITY] = gateway_identity_on_authority,
        [REPORT_NAME] = gateway_identity_on_name,
    };
    struct message report;
    int rc = evbuffer_add(gateway.input, bytes.data, bytes.len);
    while (rc >= 0 && (rc = message_peek(gateway.input, MAX_REPORT_BYTES, &report)) > 0) {
        bool is_wanted =
            !gateway.is_killed || report.type == REPORT_DECISION || report.type == REPORT_TRAFFIC;
        if (report.type >= ARRAY_LEN(handlers) || !handlers[report.type] ||
            (is_wanted && !handlers[report.type](&(struct reader){ report.body })))
            rc = -EBADMSG;
        message_drop(gateway.input, &report);
    }
    if (rc < 0)
        gateway_kill("it sent a report that is malformed or out of turn");
}

static void explain_end(int code)
{
    char words[300] = "";
    bool has_words = pread(gateway.errors_fd, words, sizeof(words) - 1, 0) > 0;
    if (gateway.is_killed)
        return;
    if (has_words)
        error_format(&gateway.end, 0, "%.*s", SPAN_ARGS(text_trim(span_of(words))));
    else if (code > 128)
        error_format(&gateway.end, 0, "it was killed by SIG%s", sigabbrev_np(code - 128) ?: "NAL");
    else
        error_format(&gateway.end, 0, "it exited with code %d", code);
}

/* With the last descriptor closed, the relay refuses the guest's programs at once. */
static void note_end(void)
{
    close_fd(&supervisor.vmm.egress_fd);
    error_format(&gateway.end, 0,
                 "the gateway has ended, so there is no network until the next start: %s",
                 gateway.end.message);
    if (!supervisor.is_ending)
        gateway_log(gateway.end.message);
}

static void end_reconnection(void)
{
    handshake_free(take_pointer(&gateway.handshake));
    event_clear(&gateway.reconnect_deadline);
}

static void on_handshake_done(void *data, int code)
{
    end_reconnection();
    gateway.is_killed = false;
    egress.has_started_gateway = code < 0 || gateway_await_guest(&gateway.end) < 0;
    if (egress.has_started_gateway) {
        error_format(&gateway.end, 0, "the guest's relay did not accept a new connection");
        note_end();
    } else if (egress.context.policy) {
        policy_change_repeat();
    }
}

static void on_reconnect_overdue(int fd, short events, void *data)
{
    if (supervisor.is_halted || gateway.pid)
        timer_set(gateway.reconnect_deadline, host_patience_ms());
    else
        on_handshake_done(NULL, -ETIMEDOUT);
}

/* Only once no gateway is left to use the port. */
static void start_handshake(void)
{
    struct vmm *vmm = &supervisor.vmm;
    struct handshake_texts texts;
    memcpy(gateway.earlier_bytes, supervisor.gateway_bytes, sizeof(gateway.earlier_bytes));
    if (vmm->driver->reconnect(vmm, VMM_EGRESS, &texts, &gateway.end) == 0)
        gateway.handshake =
            handshake_new(supervisor.loop, vmm->egress_fd, &texts, on_handshake_done, NULL);
    if (!gateway.handshake)
        on_handshake_done(NULL, -EPIPE);
}

bool gateway_is_reconnecting(void)
{
    return gateway.reconnect_deadline;
}

void gateway_reconnect(void)
{
    if (!egress.context.policy && !egress.is_changing_policy)
        gateway_replace();
}

void gateway_replace(void)
{
    bool has_ended = egress.has_started_gateway && (!gateway.pid || gateway.is_killed);
    if (has_ended || gateway_is_reconnecting())
        return;
    event_clear(&gateway.first_byte);
    gateway.reconnect_deadline = timer_new(on_reconnect_overdue, NULL);
    timer_set(gateway.reconnect_deadline, host_patience_ms());
    if (gateway.pid)
        gateway_kill("it is being replaced");
    else
        start_handshake();
}

static void on_gone(void *owner)
{
    kill(gateway.pid, SIGKILL);
    explain_end(process_wait(gateway.pid));
    gateway.pid = 0;
    gateway.peer = NULL;
    close_fd(&gateway.errors_fd);
    bytes_free(&gateway.input);
    if (gateway_is_reconnecting()) {
        start_handshake();
    } else {
        note_end();
        policy_change_abandon(gateway.end.message);
    }
    renewals_abandon();
    held_abandon();
}

static int spawn(int egress_fd, struct error *err)
{
    static const struct peer_handler handler = { on_reports, .on_gone = on_gone };
    auto_close int authorities_fd = authorities_open(err);
    if (authorities_fd < 0)
        return authorities_fd;
    auto_close int identity_fd = gateway_identity_open(err);
    if (identity_fd < 0)
        return identity_fd;

    int ends[2];
    if ((gateway.errors_fd = memfd_create("errors", MFD_CLOEXEC)) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, -errno, "cannot start a gateway");
    auto_close int our_fd = ends[0];
    auto_close int their_fd = ends[1];
    auto_words struct words environment = { 0 };
    static const char *const passed[] = { "SSL_CERT_FILE", "SSL_CERT_DIR" };
    for (size_t i = 0; i < ARRAY_LEN(passed); i++)
        if (setting(passed[i]))
            words_add(&environment, "%s=%s", passed[i], setting(passed[i]));
    int fds[GATEWAY_FD_COUNT] = { authorities_fd,
                                  -1,
                                  gateway.errors_fd,
                                  [GATEWAY_CONTROL] = their_fd,
                                  [GATEWAY_EGRESS] = egress_fd,
                                  [GATEWAY_IDENTITY] = identity_fd };
    char *argv[] = { "cordon-gateway", (char *)supervisor.id, NULL };
    struct launch launch = { NULL, argv, words_finish(&environment), fds, ARRAY_LEN(fds), SIGKILL };
    pid_t pid = helper_spawn(HELPER_GATEWAY, launch, err);
    if (pid < 0)
        return pid;
    gateway.pid = pid;
    if (evutil_make_socket_nonblocking(our_fd) < 0 || !(gateway.input = evbuffer_new()) ||
        !(gateway.peer = peer_new(supervisor.loop, take_fd(&our_fd), &handler, NULL)))
        abort();
    return 0;
}

int gateway_start(struct error *err)
{
    if (!egress.has_started_gateway) {
        egress.has_started_gateway = true;
        event_clear(&gateway.first_byte);
        if (spawn(supervisor.vmm.egress_fd, &gateway.end) < 0)
            note_end();
    }
    return gateway.pid && !gateway.is_killed ? 0 : fail(err, -EPIPE, "%s", gateway.end.message);
}

static void on_first_byte(int fd, short events, void *data)
{
    char byte;
    struct error logged;
    if (recv(fd, &byte, 1, MSG_PEEK) > 0)
        gateway_start(&logged);
}

int gateway_await_guest(struct error *err)
{
    gateway.first_byte =
        event_new(supervisor.loop, supervisor.vmm.egress_fd, EV_READ, on_first_byte, NULL);
    return gateway.first_byte && event_add(gateway.first_byte, NULL) == 0 ? 0 : fail_memory(err);
}

void gateway_order(enum order type, const struct buf *body)
{
    struct evbuffer *output = gateway.peer ? peer_output(gateway.peer) : NULL;
    if (output && evbuffer_get_length(output) > MAX_UNREAD_ORDER_BYTES)
        gateway_kill("it stopped reading its orders");
    else if (output && (body->failed || !message_add(output, (uint8_t)type, buf_span(body))))
        gateway_kill("its supervisor ran out of memory");
}

void gateway_forget(void)
{
    gateway_stop();
    gateway_identity_forget();
    gateway.is_killed = egress.has_started_gateway = false;
}

void gateway_stop(void)
{
    event_clear(&gateway.first_byte);
    end_reconnection();
    gateway_kill("the sandbox is stopping");
    while (gateway.peer)
        event_base_loop(supervisor.loop, EVLOOP_ONCE);
}
