/* The connection to the agent. A guest that does not answer a request in time is ended. */
#include "base/time.h"
#include "sandbox/supervisor/supervisor.h"
#include "sandbox/vmm/host.h"

#include <sys/random.h>

struct pending_request {
    struct event *deadline;
    void (*on_reply)(void *owner, const struct reply *reply);
    void *owner;
};

static struct event *watches[3], *heartbeat;
static struct handshake *handshake;

static void on_overdue(int fd, short events, void *data)
{
    const struct pending_request *request = data;
    if (supervisor.is_halted)
        timer_set(request->deadline, host_patience_ms());
    else
        supervisor_lose_guest(-ETIMEDOUT, "the guest stopped answering");
}

static void on_answered(void *owner, const struct reply *reply)
{
    auto_free struct pending_request *request = owner;
    event_free(request->deadline);
    if (request->on_reply && !supervisor.guest_is_lost)
        request->on_reply(request->owner, reply);
}

void guest_ask(enum request_type type, struct span body,
               void (*on_reply)(void *owner, const struct reply *reply), void *owner)
{
    struct pending_request *request = malloc(sizeof(*request));
    if (!request || !call_open(supervisor.channel, type, body, on_answered, NULL, request)) {
        free(request);
        supervisor_lose_guest(-ENOMEM, "the channel to the guest has failed");
        return;
    }
    *request = (struct pending_request){ timer_new(on_overdue, request), on_reply, owner };
    timer_set(request->deadline, host_patience_ms());
}

struct wait {
    int rc;
    struct buf *result;
    struct error *err;
};

static void on_awaited(void *owner, const struct reply *reply)
{
    struct wait *wait = owner;
    wait->rc = 0;
    if (reply->type == REPLY_FAILED)
        wait->rc = fail(wait->err, -EREMOTE, "%.*s", SPAN_ARGS(reply->bytes));
    else if (wait->result)
        buf_add_span(wait->result, reply->bytes);
}

int guest_ask_for_result(enum request_type type, struct span body, struct buf *result,
                         struct error *err)
{
    struct wait wait = { 1, result, err };
    guest_ask(type, body, on_awaited, &wait);
    while (wait.rc > 0 && !supervisor.guest_is_lost)
        event_base_loop(supervisor.loop, EVLOOP_ONCE);
    return wait.rc > 0 ? fail(err, -EPIPE, "%s", supervisor.loss.message) : wait.rc;
}

int guest_ask_and_wait(enum request_type type, struct span body, struct error *err)
{
    return guest_ask_for_result(type, body, NULL, err);
}

static void on_run_reply(void *outcome, const struct reply *reply)
{
    bool has_succeeded = reply->type == REPLY_EXIT && reply->kind == ENDING_EXITED && !reply->value;
    if (reply->is_last)
        *(int *)outcome = has_succeeded ? 0 : -EREMOTE;
}

int guest_run(struct span arguments, uint64_t deadline_us)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, 0);
    start_encode(&body, &(struct start){ .arguments = arguments });
    int outcome = -ETIMEDOUT;
    struct agent_call *call =
        call_open(supervisor.channel, REQUEST_START, buf_span(&body), on_run_reply, NULL, &outcome);
    if (!call)
        return -ENOMEM;

    stream_end(call_stream(call));
    while (outcome == -ETIMEDOUT && !supervisor.is_ending && monotonic_us() < deadline_us)
        supervisor_run_once(deadline_us);
    if (outcome == -ETIMEDOUT)
        call_close(call);
    return outcome;
}

int guest_encode_renewal(struct buf *out, struct error *err)
{
    char seed[GUEST_SEED_BYTES];
    if (getentropy(seed, sizeof(seed)) < 0)
        return fail_errno(err, -errno, "get random bytes");

    buf_add_u64(out, clock_us(CLOCK_REALTIME));
    buf_add(out, seed, sizeof(seed));
    return out->failed ? fail_memory(err) : 0;
}

static void on_pong(void *owner, const struct reply *reply)
{
    if (!supervisor.is_halted)
        timer_set(heartbeat, host_patience_ms() / 4);
}

static void on_heartbeat(int fd, short events, void *data)
{
    guest_ask(REQUEST_PING, span_of(""), on_pong, NULL);
}

static void set_halted(bool halted)
{
    struct error err;
    if (halted == supervisor.is_halted)
        return;
    int rc = supervisor.vmm.driver->set_halted(&supervisor.vmm, halted, &err);
    if (rc < 0)
        supervisor_lose_guest(rc, err.message);
    supervisor.is_halted = halted;
}

void guest_halt(void)
{
    event_del(heartbeat);
    set_halted(true);
}

static void on_woken(void *owner, const struct reply *reply)
{
    if (reply->type != REPLY_DONE)
        supervisor_lose_guest(-EIO, "the guest could not set its clock");
    on_pong(NULL, reply);
}

void guest_wake(void)
{
    set_halted(false);
    supervisor.is_suspended = false;
    uint64_t wall_us = htole64(clock_us(CLOCK_REALTIME));
    guest_ask(REQUEST_WAKE, (struct span){ (const char *)&wall_us, sizeof(wall_us) }, on_woken,
              NULL);
}

static void on_vmm_output(int fd, short events, void *data)
{
    if (!vmm_read_output(&supervisor.vmm))
        supervisor_lose_guest(-EPIPE, "the VMM closed its console");
}

static void on_monitor(int fd, short events, void *data)
{
    struct error err;
    int rc = supervisor.vmm.driver->check(&supervisor.vmm, &err);
    if (rc < 0)
        supervisor_lose_guest(rc, err.message);
}

static void on_fault(void *data, int code, const char *message)
{
    struct error err;
    if (code == -EPROTO)
        error_format(&err, 0, "the guest sent garbage on its channel: %s", message);
    else if (code == -EPROTONOSUPPORT)
        error_format(&err, 0, "this supervisor does not speak the guest agent's protocol: %s",
                     message);
    else
        error_format(&err, 0, "%s", message);
    supervisor_lose_guest(code, err.message);
}

static bool open_link(void)
{
    supervisor.link =
        link_new(supervisor.loop, supervisor.vmm.control_fd, supervisor.channel, on_fault, NULL);
    return supervisor.link;
}

static void on_handshake_done(void *data, int code)
{
    handshake_free(take_pointer(&handshake));
    if (code < 0)
        on_fault(NULL, code, "it did not accept a new connection");
    else if (!open_link())
        supervisor_lose_guest(-ENOMEM, "out of memory");
}

void guest_reconnect(void)
{
    struct vmm *vmm = &supervisor.vmm;
    struct handshake_texts texts;
    struct error err;
    if (handshake)
        return;
    link_free(take_pointer(&supervisor.link));
    channel_restart(supervisor.channel);
    int rc = vmm->driver->reconnect(vmm, VMM_CONTROL, &texts, &err);
    if (rc < 0) {
        supervisor_lose_guest(rc, err.message);
        return;
    }
    handshake = handshake_new(supervisor.loop, vmm->control_fd, &texts, on_handshake_done, NULL);
    if (!handshake)
        supervisor_lose_guest(-ENOMEM, "out of memory");
    /* The old connection may have lost some resets. This request's deadline is the handshake's. */
    guest_ask(REQUEST_CLOSE_DETACHED, span_of(""), NULL, NULL);
}

bool guest_is_reconnecting(void)
{
    return handshake;
}

int guest_watch(struct error *err)
{
    struct vmm *vmm = &supervisor.vmm;
    int fds[] = { vmm->monitor_fd, vmm->console_fd, vmm->jail.output_fd };
    for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
        watches[i] = event_new(supervisor.loop, fds[i], EV_READ | EV_PERSIST,
                               i ? on_vmm_output : on_monitor, NULL);
        if (!watches[i] || event_add(watches[i], NULL) < 0)
            return fail_memory(err);
    }
    supervisor.channel = channel_new_versioned(NULL, OLDEST_AGENT_VERSION, AGENT_VERSION);
    if (!supervisor.channel)
        return fail_memory(err);
    heartbeat = timer_new(on_heartbeat, NULL);
    on_pong(NULL, NULL);
    return 0;
}

int guest_connect(struct error *err)
{
    int rc = guest_watch(err);
    if (rc < 0)
        return rc;

    return open_link() ? 0 : fail_memory(err);
}

void guest_disconnect(void)
{
    supervisor.guest_is_lost = true;
    for (size_t i = 0; i < ARRAY_LEN(watches); i++)
        event_clear(&watches[i]);
    event_clear(&heartbeat);
    handshake_free(take_pointer(&handshake));
    link_free(take_pointer(&supervisor.link));
    channel_free(take_pointer(&supervisor.channel));
}
