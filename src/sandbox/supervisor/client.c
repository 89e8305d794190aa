#include "sandbox/supervisor/client.h"

#include "base/time.h"
#include "channel/message.h"
#include "sandbox/machine_folder.h"
#include "sandbox/supervisor/clocks.h"
#include "sandbox/supervisor/pausing.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

enum {
    MAX_CLIENTS = 512,
    /* Well past the point where a command's output waits for its client. */
    MAX_ANNOUNCED_BYTES = 4 * 1024 * 1024
};

static LIST_HEAD(, supervisor_client) clients;
static size_t client_count;
static struct event *listener;
static bool are_deferred;
/* Cleared if a message's handler frees this client. */
static struct supervisor_client *serving;

/* A listing is no activity, or watching a sandbox would keep it from ever being idle. */
static bool is_activity(const struct message *request)
{
    struct reader in = { request->body };
    uint32_t id;
    uint8_t waits;
    if (request->type == ASK_DESCRIBE)
        return read_u32(&in, &id) && read_u8(&in, &waits) && waits;
    return request->type && request->type != ASK_USAGE;
}

static void client_free(struct supervisor_client *client)
{
    if (client->is_active)
        clocks_end_activity(ACTIVITY_CLIENT);
    if (serving == client)
        serving = NULL;
    LIST_REMOVE(client, link);
    bytes_free(&client->input);
    free(client);
    if (client_count-- == MAX_CLIENTS && listener && !are_deferred)
        event_add(listener, NULL);
}

void client_answer(struct supervisor_client *client, enum answer type, struct span body)
{
    if (!message_add(peer_output(client->peer), (uint8_t)type, body))
        supervisor_end(FAILURE_OURS, "its supervisor ran out of memory");
}

void client_finish(struct supervisor_client *client, enum answer type, struct span body)
{
    client_answer(client, type, body);
    peer_end(client->peer, true);
    client_free(client);
}

struct peer *client_release(struct supervisor_client *client)
{
    struct peer *peer = client->peer;
    client_free(client);
    return peer;
}

bool client_fail(struct supervisor_client *client, uint8_t failure, const char *format, ...)
{
    char body[sizeof(struct error)] = { (char)failure };
    va_list args;
    va_start(args, format);
    vsnprintf(body + 1, sizeof(body) - 1, format, args);
    va_end(args);
    client_finish(client, ANSWER_FAILED, span_of(body));
    return true;
}

void client_done(struct supervisor_client *client)
{
    client_finish(client, ANSWER_DONE, span_of(""));
}

static bool on_begin(struct supervisor_client *client, struct reader *in)
{
    struct begin begin;
    if (!begin_decode(in, &begin))
        return false;
    /* The channel keeps its order, so the clock is right before any command starts. */
    if (supervisor.is_halted || supervisor.is_suspended)
        guest_wake();
    supervisor_begin(&begin);
    client_done(client);
    return true;
}

/* The owner of a request to the guest, which outlives a client that leaves before the reply. */
struct client_waiter {
    struct supervisor_client *client;
    void (*on_done)(struct supervisor_client *client);
};

static bool holds_guest(const struct supervisor_client *client)
{
    return client->asked == ASK_FREEZE || client->asked == ASK_HALT;
}

static void on_waiter_gone(struct supervisor_client *client)
{
    struct client_waiter *waiter = client->data;
    if (waiter)
        waiter->client = NULL;
    if (holds_guest(client) && (supervisor.keeps_running || !supervisor.is_ending))
        guest_wake();
}

static void on_guest_reply(void *owner, const struct reply *reply)
{
    auto_free struct client_waiter *waiter = owner;
    struct supervisor_client *client = waiter->client;
    if (!client)
        return;
    client->data = NULL;
    if (reply->type == REPLY_DONE)
        waiter->on_done(client);
    else
        client_fail(client, FAILURE_OURS, "the guest failed: %.*s", SPAN_ARGS(reply->bytes));
}

static void ask_for(struct supervisor_client *client, const struct client_role *role,
                    enum request_type type, struct span body,
                    void (*on_done)(struct supervisor_client *client))
{
    struct client_waiter *waiter = malloc(sizeof(*waiter));
    if (!waiter) {
        client_fail(client, FAILURE_OURS, "out of memory");
        return;
    }
    *waiter = (struct client_waiter){ client, on_done };
    client->role = role;
    client->data = waiter;
    guest_ask(type, body, on_guest_reply, waiter);
}

static bool on_command_control(struct supervisor_client *client, struct reader *in)
{
    static const struct client_role role = { .on_gone = on_waiter_gone };
    struct span body = in->rest;
    uint32_t id;
    if (!read_u32(in, &id))
        return false;
    if (!commands_know(id))
        return client_fail(client, FAILURE_NO_COMMAND, "there is no command %u", id);
    ask_for(client, &role, client->asked == ASK_SIGNAL ? REQUEST_SIGNAL : REQUEST_RESIZE, body,
            client_done);
    return true;
}

/* The halt is what counts: a hostile guest need not honour its freeze. */
static void on_frozen(struct supervisor_client *client)
{
    guest_halt();
    if (!supervisor.is_ending)
        client_answer(client, ANSWER_DONE, span_of(""));
}

static void on_copied(struct supervisor_client *client)
{
    on_waiter_gone(client);
    client_done(client);
}

static const struct client_role copier_role = { .on_end = on_copied, .on_gone = on_waiter_gone };

static bool on_freeze(struct supervisor_client *client, struct reader *in)
{
    ask_for(client, &copier_role, REQUEST_FREEZE, span_of(""), on_frozen);
    return true;
}

static bool on_halt(struct supervisor_client *client, struct reader *in)
{
    client->role = &copier_role;
    on_frozen(client);
    return true;
}

static bool on_usage(struct supervisor_client *client, struct reader *in)
{
    auto_buf struct buf body = { 0 };
    struct usage usage = supervisor_usage();
    usage_encode(&body, &usage);
    client_finish(client, ANSWER_DONE, buf_span(&body));
    return true;
}

static bool on_stop(struct supervisor_client *client, struct reader *in)
{
    supervisor_end(FAILURE_OURS, "it was stopped");
    return true;
}

static bool (*const handlers[ASK_TYPE_END])(struct supervisor_client *client, struct reader *in) = {
    [ASK_BEGIN] = on_begin,
    [ASK_START] = commands_start,
    [ASK_ATTACH] = commands_attach,
    [ASK_SIGNAL] = on_command_control,
    [ASK_RESIZE] = on_command_control,
    [ASK_PUBLISH] = ports_publish,
    [ASK_USAGE] = on_usage,
    [ASK_FREEZE] = on_freeze,
    [ASK_STOP] = on_stop,
    [ASK_POLICY] = policy_change_start,
    [ASK_DESCRIBE] = commands_describe,
    [ASK_FEED] = commands_feed,
    [ASK_CONNECT] = ports_connect,
    [ASK_UNPUBLISH] = ports_unpublish,
    [ASK_HALT] = on_halt,
    [ASK_PAUSE] = pausing_on_pause,
    [ASK_CAPTURE] = pausing_on_capture,
};

static void handle(struct supervisor_client *client, const struct message *message)
{
    const struct client_role *role = client->role;
    if (client->asked) {
        if (message->type == ASK_INPUT && role && role->on_input)
            role->on_input(client, message->body);
        if (message->type == ASK_END && role && role->on_end)
            role->on_end(client);
        return;
    }
    client->asked = message->type;
    client->is_active = is_activity(message);
    if (client->is_active)
        clocks_begin_activity(ACTIVITY_CLIENT);
    if (supervisor.is_ending)
        return;
    if (message->type >= ARRAY_LEN(handlers) || !handlers[message->type] ||
        !handlers[message->type](client, &(struct reader){ message->body }))
        client_fail(client, FAILURE_OURS,
                    "its supervisor did not understand: stop the sandbox first");
}

static void detach(struct supervisor_client *client)
{
    const struct client_role *role = take_pointer(&client->role);
    if (role && role->on_gone)
        role->on_gone(client);
}

static void on_input(void *owner, struct span bytes)
{
    /* Taken from the client meanwhile, because a message's handler may free that. */
    serving = owner;
    auto_bytes struct evbuffer *input = take_pointer(&serving->input) ?: evbuffer_new();
    struct message message;
    int rc = input ? evbuffer_add(input, bytes.data, bytes.len) : -ENOMEM;
    while (rc >= 0 && serving && (rc = message_peek(input, MAX_ASK_BYTES, &message)) > 0) {
        handle(serving, &message);
        message_drop(input, &message);
    }
    if (rc < 0) {
        detach(serving);
        client_fail(serving, FAILURE_OURS, "the request is too large");
    }
    if (serving)
        take_pointer(&serving)->input = take_pointer(&input);
}

static void on_room(void *owner)
{
    struct supervisor_client *client = owner;
    if (client->role && client->role->on_room)
        client->role->on_room(client);
}

static void on_gone(void *client)
{
    detach(client);
    client_free(client);
}

static void on_connection(int listen_fd, short events, void *data)
{
    static const struct peer_handler handler = { on_input, NULL, on_room, on_gone };
    auto_free struct supervisor_client *client = calloc(1, sizeof(*client));
    int fd = client ? accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
    if (fd < 0 || !(client->peer = peer_new(supervisor.loop, fd, &handler, client)))
        return;
    LIST_INSERT_HEAD(&clients, client, link);
    if (++client_count == MAX_CLIENTS)
        event_del(listener);
    /* It is about to ask something, and must not find the machine ending for idleness. */
    supervisor.last_connection_us = monotonic_us();
    auto_buf struct buf hello = { 0 };
    buf_add_u8(&hello, PROTOCOL_VERSION);
    buf_add_u8(&hello, supervisor.config.has_kvm);
    buf_add_field(&hello, span_of(supervisor.name.text));
    client_answer(take_pointer(&client), ANSWER_HELLO, buf_span(&hello));
}

int clients_listen(struct error *err)
{
    auto_close int fd = socket_listen(SUPERVISOR_FOLDER);
    if (fd < 0)
        return fail_errno(err, fd, "cannot create its socket");
    listener = event_new(supervisor.loop, fd, EV_READ | EV_PERSIST, on_connection, NULL);
    if (!listener || event_add(listener, NULL) < 0)
        return fail_memory(err);
    take_fd(&fd);
    return 0;
}

void clients_announce(enum answer type, struct span body)
{
    struct supervisor_client *client;
    LIST_FOREACH(client, &clients, link)
        if (client->asked == ASK_START &&
            evbuffer_get_length(peer_output(client->peer)) < MAX_ANNOUNCED_BYTES)
            client_answer(client, type, body);
}

void clients_defer(bool is_deferred)
{
    are_deferred = is_deferred;
    if (is_deferred)
        event_del(listener);
    else if (client_count < MAX_CLIENTS)
        event_add(listener, NULL);

    struct supervisor_client *client;
    LIST_FOREACH(client, &clients, link)
        if (!client->asked)
            peer_pause(client->peer, is_deferred);
}

bool clients_hold_guest(void)
{
    const struct supervisor_client *client;
    LIST_FOREACH(client, &clients, link)
        if (holds_guest(client))
            return true;
    return false;
}

void clients_detach(void)
{
    event_close(&listener);
    struct supervisor_client *client;
    LIST_FOREACH(client, &clients, link)
        detach(client);
}

void clients_report_end(void)
{
    for (struct supervisor_client *client = LIST_FIRST(&clients), *next; client; client = next) {
        next = LIST_NEXT(client, link);
        bool is_served = client->asked == ASK_PAUSE
                             ? supervisor.is_paused
                             : client->asked == ASK_STOP && !supervisor.has_lost_writes;
        if (is_served)
            client_done(client);
        else if (supervisor.is_paused && !client->asked)
            client_fail(client, FAILURE_UNREAD, "%s", supervisor.reason.message);
        else if (supervisor.is_paused)
            client_fail(client, supervisor.failure, "%s" PAUSED_NOTE, supervisor.reason.message);
        else
            client_fail(client, supervisor.failure, "the sandbox ended: %s",
                        supervisor.reason.message);
    }
}
