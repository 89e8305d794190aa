/* The connection to the agent. A guest that does not answer a request in time is ended. */
#include "base/time.h"
#include "sandbox/supervisor/supervisor.h"
#include "sandbox/vmm/host.h"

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
    if (supervisor.is_paused)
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
    struct error *err;
};

static void on_awaited(void *owner, const struct reply *reply)
{
    struct wait *wait = owner;
    wait->rc =
        reply->type == REPLY_DONE ? 0 : fail(wait->err, -EREMOTE, "%.*s", SPAN_ARGS(reply->bytes));
}

int guest_ask_and_wait(enum request_type type, struct span body, struct error *err)
{
    struct wait wait = { 1, err };
    guest_ask(type, body, on_awaited, &wait);
    while (wait.rc > 0 && !supervisor.guest_is_lost)
        event_base_loop(supervisor.loop, EVLOOP_ONCE);
    return wait.rc > 0 ? fail(err, -EPIPE, "%s", supervisor.loss.message) : wait.rc;
}

static void on_pong(void *owner, const struct reply *reply)
{
    if (!supervisor.is_paused)
        timer_set(heartbeat, host_patience_ms() / 4);
}

static void on_heartbeat(int fd, short events, void *data)
{
    guest_ask(REQUEST_PING, span_of(""), on_pong, NULL);
}

static void set_paused(bool paused)
{
    struct error err;
    if (paused == supervisor.is_paused)
        return;
    int rc = supervisor.vmm.driver->set_paused(&supervisor.vmm, paused, &err);
    if (rc < 0)
        supervisor_lose_guest(rc, err.message);
    supervisor.is_paused = paused;
}

void guest_pause(void)
{
    event_del(heartbeat);
    set_paused(true);
}

static void on_woken(void *owner, const struct reply *reply)
{
    if (reply->type != REPLY_DONE)
        supervisor_lose_guest(-EIO, "the guest could not set its clock");
    on_pong(NULL, reply);
}

void guest_wake(void)
{
    set_paused(false);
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

int guest_connect(struct error *err)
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
    if (!supervisor.channel || !open_link())
        return fail_memory(err);
    heartbeat = timer_new(on_heartbeat, NULL);
    on_pong(NULL, NULL);
    return 0;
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
