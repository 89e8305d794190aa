/* The agent's end of the control channel: it reads each request and calls its handler. */
#include "base/io.h"
#include "base/text.h"
#include "channel/message.h"
#include "guest/cgroup.h"
#include "guest/forwarder.h"
#include "guest/image_settings.h"
#include "guest/image_window.h"
#include "guest/machine.h"
#include "guest/network.h"
#include "guest/port.h"
#include "guest/suspend.h"
#include "guest/task.h"

#include <poll.h>
#include <signal.h>

enum {
    /* A handler's way to say that a forwarder has the stream now, and will answer. */
    ANSWERS_LATER = 1
};

struct agent_request {
    struct stream *stream;
    struct evbuffer *received;
    struct reader body;
    struct span input;
    struct buf result; /* If a handler adds to it, the reply is a RESULT. */
};

static struct event_base *loop;
static bool has_had_command;

/* The channel outlives its connections, and so do the commands whose streams it holds. */
static struct {
    struct port port;
    struct channel *channel;
    struct channel_link *link;
    struct error fault;
} control;

static int malformed(struct error *err)
{
    return fail(err, -EBADMSG, "the agent got a malformed request");
}

/* The time and a seed, with which both SET_UP and RESUME end. */
static int renew_machine(struct reader *in, struct error *err)
{
    uint64_t wall_us;
    struct span seed;
    if (!read_u64(in, &wall_us) || !read_span(in, GUEST_SEED_BYTES, &seed))
        return malformed(err);

    int rc = machine_set_clock(wall_us, err);
    if (rc < 0)
        return rc;

    return machine_reseed(seed, err);
}

static int on_set_up(struct agent_request *request, struct error *err)
{
    bool has_image;
    if (!read_bool(&request->body, &has_image))
        return malformed(err);

    int rc = renew_machine(&request->body, err);
    if (rc == 0)
        rc = root_mount(has_image, image_window_assemble(&request->body), err);
    if (rc < 0)
        return rc;

    if (has_image)
        settings_name_resolver(false);
    image_settings_load();
    buf_add_field(&request->result,
                  utf8_cut(span_of(image_settings()->start), MAX_START_COMMAND_BYTES));
    buf_add_field(&request->result,
                  utf8_cut(span_of(image_settings()->ready), MAX_START_COMMAND_BYTES));
    return 0;
}

static int on_mount(struct agent_request *request, struct error *err)
{
    struct reader *in = &request->body;
    uint8_t index;
    bool is_read_only;
    if (!read_u8(in, &index) || index >= MAX_MOUNTS || !read_bool(in, &is_read_only) ||
        !memchr(in->rest.data, '\0', in->rest.len))
        return malformed(err);

    int is_new = root_mount_volume(index, in->rest.data, is_read_only, err);
    struct error ignored;
    if (is_new > 0)
        user_give(in->rest.data, image_settings()->user, &ignored);
    return MIN(is_new, 0);
}

static int on_suspend(struct agent_request *request, struct error *err)
{
    bool frees_memory;
    if (!read_bool(&request->body, &frees_memory))
        return malformed(err);

    int rc = suspend_processes(err);
    if (rc == 0 && frees_memory)
        suspend_reserve_memory(&request->result);
    return rc;
}

static int on_release_memory(struct agent_request *request, struct error *err)
{
    suspend_release_memory();
    return 0;
}

static int on_resume(struct agent_request *request, struct error *err)
{
    bool is_copy;
    if (!read_bool(&request->body, &is_copy))
        return malformed(err);

    int rc = renew_machine(&request->body, err);
    if (rc == 0 && is_copy)
        suspend_renew_identity();
    return rc;
}

static int on_trust(struct agent_request *request, struct error *err)
{
    settings_name_resolver(false);
    settings_trust(request->body.rest);
    return 0;
}

/*
 * A memory cgroup is slow to make, and its removal leaves the kernel work for later. So the one
 * that is ready for the first command stays until then, and so does that of the host's warm-up.
 */
static bool is_cgroup_needed(uint32_t id)
{
    return !has_had_command || command_is_running(id);
}

static int on_ping(struct agent_request *request, struct error *err)
{
    cgroups_remove_empty(is_cgroup_needed);
    return 0;
}

static int on_start(struct agent_request *request, struct error *err)
{
    uint32_t id;
    struct start start;
    if (!read_u32(&request->body, &id) || !start_decode(&request->body, &start))
        return malformed(err);
    has_had_command |= id >= FIRST_COMMAND_ID;
    command_start(loop, request->stream, id, &start, request->input);
    return ANSWERS_LATER;
}

static int on_signal(struct agent_request *request, struct error *err)
{
    uint32_t id;
    uint8_t signal_number;
    if (!read_u32(&request->body, &id) || !read_u8(&request->body, &signal_number))
        return malformed(err);
    command_signal(id, signal_number);
    return 0;
}

static int on_resize(struct agent_request *request, struct error *err)
{
    uint32_t id;
    struct terminal_size size;
    if (!read_u32(&request->body, &id) || !read_u32(&request->body, &size.rows) ||
        !read_u32(&request->body, &size.columns))
        return malformed(err);
    command_resize(id, size);
    return 0;
}

static int on_connect(struct agent_request *request, struct error *err)
{
    uint32_t port;
    if (!read_u32(&request->body, &port))
        return malformed(err);
    connection_open(loop, request->stream, (uint16_t)port, request->input);
    return ANSWERS_LATER;
}

static int on_freeze(struct agent_request *request, struct error *err)
{
    return root_freeze(err);
}

static int on_wake(struct agent_request *request, struct error *err)
{
    uint64_t wall_us;
    if (!read_u64(&request->body, &wall_us))
        return malformed(err);
    int rc = machine_set_clock(wall_us, err);
    root_thaw();
    suspend_end();
    return rc;
}

static int on_shut_down(struct agent_request *request, struct error *err)
{
    root_thaw();
    kill(-1, SIGKILL);
    return root_freeze(err);
}

static int on_close_detached(struct agent_request *request, struct error *err)
{
    channel_close_detached(control.channel);
    return 0;
}

static int (*const handlers[REQUEST_TYPE_END])(struct agent_request *request, struct error *err) = {
    [REQUEST_SET_UP] = on_set_up,
    [REQUEST_PING] = on_ping,
    [REQUEST_START] = on_start,
    [REQUEST_SIGNAL] = on_signal,
    [REQUEST_RESIZE] = on_resize,
    [REQUEST_CONNECT] = on_connect,
    [REQUEST_FREEZE] = on_freeze,
    [REQUEST_WAKE] = on_wake,
    [REQUEST_SHUT_DOWN] = on_shut_down,
    [REQUEST_TRUST] = on_trust,
    [REQUEST_CLOSE_DETACHED] = on_close_detached,
    [REQUEST_SUSPEND] = on_suspend,
    [REQUEST_RELEASE_MEMORY] = on_release_memory,
    [REQUEST_RESUME] = on_resume,
    [REQUEST_MOUNT] = on_mount,
};

static void request_free(void *owner)
{
    struct agent_request *request = owner;
    bytes_free(&request->received);
    buf_free(&request->result);
    free(request);
}

static int handle(struct agent_request *request, const struct message *message, struct error *err)
{
    size_t len = evbuffer_get_length(request->received);
    struct span all = { (const char *)evbuffer_pullup(request->received, -1), len };
    if (!all.data)
        return fail_memory(err);
    if (message->type >= ARRAY_LEN(handlers) || !handlers[message->type])
        return fail(err, -ENOSYS, "the agent, of version %d, does not know request %u",
                    AGENT_VERSION, message->type);
    request->body.rest = (struct span){ all.data + MESSAGE_HEADER_BYTES, message->body.len };
    request->input = span_skip(all, MESSAGE_HEADER_BYTES + message->body.len);
    return handlers[message->type](request, err);
}

static void on_request_data(void *owner, struct span bytes)
{
    static const struct stream_handler ignore;
    struct agent_request *request = owner;
    struct message message;
    struct error err;
    int rc = -ENOMEM;
    if (evbuffer_add(request->received, bytes.data, bytes.len) == 0)
        rc = message_peek(request->received, MAX_REQUEST_BYTES, &message);
    if (rc == 0)
        return;
    stream_own(request->stream, &ignore, NULL);
    rc = rc < 0 ? malformed(&err) : handle(request, &message, &err);
    if (rc < 0)
        reply_failure(request->stream, err.message);
    else if (rc != ANSWERS_LATER)
        message_add(stream_output(request->stream), request->result.len ? REPLY_RESULT : REPLY_DONE,
                    buf_span(&request->result));
    request_free(request);
}

static void on_stream(struct stream *stream)
{
    static const struct stream_handler handler = { on_request_data, .on_close = request_free };
    struct agent_request *request = calloc(1, sizeof(*request));
    if (!request || !(request->received = evbuffer_new())) {
        free(request);
        stream_close(stream);
        return;
    }
    request->stream = stream;
    stream_own(stream, &handler, request);
}

static void on_child(int signal_number, short events, void *data)
{
    commands_reap();
}

static void on_disconnect(void)
{
    link_free(take_pointer(&control.link));
    channel_restart(control.channel);
}

/* A host that has gone may come back. */
static void on_fault(void *data, int code, const char *message)
{
    if (code == -EPIPE) {
        on_disconnect();
        return;
    }
    error_format(&control.fault, 0, "%s", message);
    event_base_loopbreak(loop);
}

static void on_reconnect(void)
{
    control.link = link_new(loop, control.port.fd, control.channel, on_fault, NULL);
    if (!control.link)
        on_fault(NULL, -ENOMEM, "out of memory");
}

/* Until the host's end is known to be open, a port reads as closed. */
static int wait_for_host(int port_fd)
{
    struct pollfd port = { port_fd, POLLIN, 0 };
    while (poll(&port, 1, -1) > 0 && !(port.revents & POLLIN))
        usleep(1000);
    return port.revents & POLLIN ? 0 : -errno;
}

int requests_serve(int port_fd, struct error *err)
{
    loop = event_base_new();
    control.port =
        (struct port){ GUEST_PORT_NAME, GUEST_VSOCK_PORT, on_disconnect, on_reconnect, port_fd };
    control.channel = channel_new_versioned(on_stream, AGENT_VERSION, AGENT_VERSION);
    struct event *children = loop ? evsignal_new(loop, SIGCHLD, on_child, NULL) : NULL;
    if (!control.channel || !children || event_add(children, NULL) < 0)
        return fail_memory(err);

    /* Whatever is done before the template is saved, no clone has to do. */
    cgroup_create(FIRST_COMMAND_ID);
    int rc = redirect_install(err);
    if (rc < 0)
        return rc;
    rc = oom_watch(loop, err);
    if (rc < 0)
        return rc;
    rc = relay_start(loop, err);
    if (rc < 0)
        return rc;
    rc = port_watch(loop, &control.port, err);
    if (rc < 0)
        return rc;

    /* A template is saved here. The host speaks first, so nothing is on its way at that moment. */
    rc = io_write(port_fd, span_of(GUEST_BANNER));
    if (rc == 0)
        rc = wait_for_host(port_fd);
    if (rc < 0)
        return fail_errno(err, rc, "open the channel");
    control.link = link_new(loop, port_fd, control.channel, on_fault, NULL);
    if (!control.link)
        return fail_memory(err);
    event_base_dispatch(loop);
    return fail(err, -EPROTO, "%s", control.fault.message);
}
