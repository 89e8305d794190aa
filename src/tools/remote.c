#include "tools/remote.h"

#include "base/text.h"
#include "channel/message.h"
#include "tools/link.h"
#include "tools/watchdog.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <stdio.h>

enum {
    /* A link can stop accepting just as it is asked. */
    MAX_TRIES = 3
};

struct remote {
    LIST_ENTRY(remote) link;
    struct tool_runner *owner;
    cordon_call *call;
    const cordon_run *run;
    char *tenant;
    struct buf request;
    struct bufferevent *socket;
    unsigned tries;
    bool is_accepted;
    struct watchdog watchdog;
};

static void remote_free(struct remote *remote)
{
    watchdog_stop(&remote->watchdog);
    if (remote->socket)
        bufferevent_free(remote->socket);
    LIST_REMOVE(remote, link);
    buf_free(&remote->request);
    free(remote->tenant);
    free(remote);
}

static void answer_call(const struct tool_runner *owner, cordon_call *call, struct message message)
{
    const struct tool *tool = cordon_call_info(call)->function_data;
    auto_buf struct buf said = { 0 };
    if (message.type != LINK_VALUE)
        text_add_clean(&said, message.body);
    struct cordon_failure failure = { .cause = buf_span(&said).data };
    struct error words;

    if (message.type == LINK_VALUE) {
        cordon_call_return(call, message.body.data, message.body.len);
    } else if (message.type == LINK_REFUSAL) {
        failure.public_message = failure.cause;
        cordon_call_fail(call, &failure);
    } else if (message.type == LINK_TROUBLE) {
        error_format(&words, 0, "The MCP server %.100s failed. The call was not made.",
                     tool->server->name);
        failure.public_message = words.message;
        failure.never_started = true;
        cordon_call_fail(call, &failure);
    } else {
        error_format(&words, 0, "The MCP server %.100s failed: %s", tool->server->name,
                     failure.cause);
        cordon_call_lost(call, words.message);
    }
    tool_runner_tell_owner(owner, call);
}

static void answer(struct remote *remote, struct message message)
{
    bool is_from_tool = message.type == LINK_VALUE || message.type == LINK_REFUSAL;
    watchdog_stop(&remote->watchdog);
    if (remote->watchdog.has_fired && !is_from_tool)
        message = (struct message){ LINK_DOUBT, span_of(remote->watchdog.cause.message) };
    answer_call(remote->owner, remote->call, message);
    remote_free(remote);
}

/* False if the link does not have the whole request yet, which the word would become part of. */
static bool tell_link(const struct remote *remote, char word)
{
    if (evbuffer_get_length(bufferevent_get_output(remote->socket)) > 0)
        return false;
    send(bufferevent_getfd(remote->socket), &word, sizeof(word), MSG_DONTWAIT | MSG_NOSIGNAL);
    return true;
}

/* Now, since libevent closes the socket only once its loop has run again. */
static void hang_up(const struct remote *remote)
{
    shutdown(bufferevent_getfd(remote->socket), SHUT_RDWR);
}

/* A server on stdio is ended first. One behind a URL can only be told that nobody waits. */
static void on_hung(void *data)
{
    struct remote *remote = data;
    const struct cordon_call_info *call = cordon_call_info(remote->call);
    const struct tool *tool = call->function_data;
    bool is_on_stdio = !tool->server->settings.url;
    bool must_end_server = is_on_stdio && !(call->flags & CORDON_IDEMPOTENT);
    if (must_end_server && tell_link(remote, LINK_CALL_HAS_HUNG))
        return;
    hang_up(remote);
    answer(remote, (struct message){ LINK_DOUBT });
}

static void tell_operator(const struct remote *remote, struct span notice)
{
    const struct tool *tool = cordon_call_info(remote->call)->function_data;
    auto_buf struct buf line = { 0 };
    buf_add_str(&line, "MCP server ");
    text_add_visible(&line, span_of(tool->server->name), false);
    buf_add_str(&line, ": ");
    text_add_visible(&line, notice, false);
    if (remote->owner->on_notice)
        remote->owner->on_notice(buf_span(&line).data);
    else
        dprintf(STDERR_FILENO, "cordon: %s\n", buf_span(&line).data);
}

static void on_read(struct bufferevent *socket, void *data)
{
    struct remote *remote = data;
    struct evbuffer *input = bufferevent_get_input(socket);
    struct message message;
    int rc = message_peek(input, MAX_LINK_BYTES, &message);
    while (rc > 0 && (message.type == LINK_ACCEPTED || message.type == LINK_NOTICE)) {
        remote->is_accepted = true;
        if (message.type == LINK_NOTICE)
            tell_operator(remote, message.body);
        message_drop(input, &message);
        rc = message_peek(input, MAX_LINK_BYTES, &message);
    }
    if (rc)
        answer(remote, rc > 0 ? message
                              : (struct message){ LINK_DOUBT, span_of("its answer is too long") });
}

static void ask(struct remote *remote);

static void on_end(struct bufferevent *socket, short events, void *data)
{
    struct remote *remote = data;
    if (!remote->is_accepted && remote->tries < MAX_TRIES && !remote->watchdog.has_fired)
        ask(remote);
    else
        answer(remote, (struct message){ remote->is_accepted ? LINK_DOUBT : LINK_TROUBLE,
                                         span_of("its link has ended") });
}

static int connect_to_link(const struct remote *remote, struct error *err)
{
    const struct cordon_call_info *call = cordon_call_info(remote->call);
    const struct tool *tool = call->function_data;
    if (remote->request.failed)
        return fail_memory(err);
    struct link_terms terms = { .run_deadline_us = call->deadline_us,
                                .is_repeatable = call->flags & CORDON_IDEMPOTENT ? 1 : 0 };
    int rc = tool_runner_hold(remote->call, &terms.hold_fd, err);
    return rc < 0 ? rc : link_connect_on_terms(tool->server, remote->tenant, &terms, err);
}

static void ask(struct remote *remote)
{
    struct error err = { "out of memory" };
    if (remote->socket)
        bufferevent_free(take_pointer(&remote->socket));
    remote->tries++;
    auto_close int fd = connect_to_link(remote, &err);
    if (fd >= 0 && evutil_make_socket_nonblocking(fd) == 0 &&
        (remote->socket = bufferevent_socket_new(remote->owner->base, fd, BEV_OPT_CLOSE_ON_FREE))) {
        take_fd(&fd);
        bufferevent_setcb(remote->socket, on_read, NULL, on_end, remote);
        if (bufferevent_enable(remote->socket, EV_READ) == 0 &&
            message_add(bufferevent_get_output(remote->socket), LINK_CALL,
                        buf_span(&remote->request)))
            return;
    }
    answer(remote, (struct message){ LINK_TROUBLE, span_of(err.message) });
}

void remotes_start(struct tool_runner *commands, cordon_call *call, struct span arguments,
                   const char *tenant)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    const struct tool *tool = info->function_data;
    struct remote *remote = malloc(sizeof(*remote));
    if (!remote) {
        answer_call(commands, call, (struct message){ LINK_TROUBLE, span_of("out of memory") });
        return;
    }
    *remote = (struct remote){ .owner = commands, call, info->run, tenant ? strdup(tenant) : NULL };
    LIST_INSERT_HEAD(&commands->remotes, remote, link);
    remote->watchdog = (struct watchdog){ .on_hung = on_hung, .data = remote };
    bool is_watched = watchdog_start(&remote->watchdog, commands, call);
    remote->request.failed = !is_watched || (tenant && !remote->tenant);
    buf_add_field(&remote->request, span_of(tool->remote_name));
    buf_add_field(&remote->request, (struct span){ arguments.data + 1, arguments.len - 2 });
    buf_add_field(&remote->request, tool->declared.input_schema);
    buf_add_field(&remote->request, span_of(info->idempotency_key));
    ask(remote);
}

void remotes_cancel(struct tool_runner *commands, const cordon_run *run)
{
    for (struct remote *remote = LIST_FIRST(&commands->remotes), *next; remote; remote = next) {
        next = LIST_NEXT(remote, link);
        if (run && remote->run != run)
            continue;
        const struct cordon_result *result = cordon_run_result(remote->run);
        if (result && !result->continuation)
            tell_link(remote, LINK_RUN_IS_OVER);
        hang_up(remote);
        remote_free(remote);
    }
}
