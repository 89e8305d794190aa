/* The tool runner's calls to the tools of MCP servers. */
#include "base/text.h"
#include "channel/message.h"
#include "tools/link.h"
#include "tools/watchdog.h"

#include <event2/bufferevent.h>
#include <stdio.h>

enum {
    /* A link can stop accepting just as it is asked. */
    MAX_TRIES = 3
};

struct linked_call {
    LIST_ENTRY(linked_call) link;
    struct tool_runner *runner;
    cordon_call *call;
    const cordon_run *run;
    char *tenant;
    struct buf request;
    struct bufferevent *socket;
    unsigned tries;
    bool is_accepted;
    struct watchdog watchdog;
};

static void mcp_call_free(struct linked_call *mcp_call)
{
    watchdog_stop(&mcp_call->watchdog);
    if (mcp_call->socket)
        bufferevent_free(mcp_call->socket);
    LIST_REMOVE(mcp_call, link);
    buf_free(&mcp_call->request);
    free(mcp_call->tenant);
    free(mcp_call);
}

static void answer_call(const struct tool_runner *runner, cordon_call *call, struct message message)
{
    const struct tool *tool = cordon_call_info(call)->function_data;
    auto_buf struct buf said = { 0 };
    if (message.type != LINK_VALUE)
        text_add_clean(&said, message.body);
    struct cordon_failure failure = { .cause = buf_span(&said).data };
    struct error words;

    if (message.type == LINK_VALUE) {
        cordon_call_return(call, message.body.data, message.body.len);
    } else if (message.type == LINK_TOOL_ERROR) {
        failure.public_message = failure.cause;
        cordon_call_fail(call, &failure);
    } else if (message.type == LINK_NOT_STARTED) {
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
    tool_runner_tell_owner(runner, call);
}

static void answer(struct linked_call *mcp_call, struct message message)
{
    bool is_from_tool = message.type == LINK_VALUE || message.type == LINK_TOOL_ERROR;
    watchdog_stop(&mcp_call->watchdog);
    if (mcp_call->watchdog.has_fired && !is_from_tool)
        message =
            (struct message){ LINK_OUTCOME_UNKNOWN, span_of(mcp_call->watchdog.cause.message) };
    answer_call(mcp_call->runner, mcp_call->call, message);
    mcp_call_free(mcp_call);
}

/* False if the link does not have the whole request yet, which the byte would become part of. */
static bool send_byte(const struct linked_call *mcp_call, char byte)
{
    if (evbuffer_get_length(bufferevent_get_output(mcp_call->socket)) > 0)
        return false;
    send(bufferevent_getfd(mcp_call->socket), &byte, sizeof(byte), MSG_DONTWAIT | MSG_NOSIGNAL);
    return true;
}

/* Now, since libevent closes the socket only once its loop has run again. */
static void close_socket(const struct linked_call *mcp_call)
{
    shutdown(bufferevent_getfd(mcp_call->socket), SHUT_RDWR);
}

/* A server on stdio is ended first. One behind a URL can only be told that nobody waits. */
static void on_hung(void *data)
{
    struct linked_call *mcp_call = data;
    const struct cordon_call_info *call = cordon_call_info(mcp_call->call);
    const struct tool *tool = call->function_data;
    bool is_on_stdio = !tool->server->settings.url;
    bool must_end_server = is_on_stdio && !(call->flags & CORDON_IDEMPOTENT);
    if (must_end_server && send_byte(mcp_call, LINK_CALL_HAS_HUNG))
        return;
    close_socket(mcp_call);
    answer(mcp_call, (struct message){ LINK_OUTCOME_UNKNOWN });
}

static void tell_operator(const struct linked_call *mcp_call, struct span notice)
{
    const struct tool *tool = cordon_call_info(mcp_call->call)->function_data;
    auto_buf struct buf line = { 0 };
    buf_add_str(&line, "MCP server ");
    text_add_visible(&line, span_of(tool->server->name), false);
    buf_add_str(&line, ": ");
    text_add_visible(&line, notice, false);
    if (mcp_call->runner->on_notice)
        mcp_call->runner->on_notice(buf_span(&line).data);
    else
        dprintf(STDERR_FILENO, "cordon: %s\n", buf_span(&line).data);
}

static void on_read(struct bufferevent *socket, void *data)
{
    struct linked_call *mcp_call = data;
    struct evbuffer *input = bufferevent_get_input(socket);
    struct message message;
    int rc = message_peek(input, MAX_LINK_BYTES, &message);
    while (rc > 0 && (message.type == LINK_ACCEPTED || message.type == LINK_NOTICE)) {
        mcp_call->is_accepted = true;
        if (message.type == LINK_NOTICE)
            tell_operator(mcp_call, message.body);
        message_drop(input, &message);
        rc = message_peek(input, MAX_LINK_BYTES, &message);
    }
    if (rc)
        answer(mcp_call, rc > 0 ? message
                                : (struct message){ LINK_OUTCOME_UNKNOWN,
                                                    span_of("its answer is too long") });
}

static void send_request(struct linked_call *mcp_call);

static void on_end(struct bufferevent *socket, short events, void *data)
{
    struct linked_call *mcp_call = data;
    if (!mcp_call->is_accepted && mcp_call->tries < MAX_TRIES && !mcp_call->watchdog.has_fired)
        send_request(mcp_call);
    else
        answer(mcp_call,
               (struct message){ mcp_call->is_accepted ? LINK_OUTCOME_UNKNOWN : LINK_NOT_STARTED,
                                 span_of("its link has ended") });
}

static int connect_to_link(const struct linked_call *mcp_call, struct error *err)
{
    const struct cordon_call_info *call = cordon_call_info(mcp_call->call);
    const struct tool *tool = call->function_data;
    if (mcp_call->request.failed)
        return fail_memory(err);
    struct link_options options = { .run_deadline_us = call->deadline_us,
                                    .is_repeatable = call->flags & CORDON_IDEMPOTENT ? 1 : 0 };
    int rc = tool_runner_hold(mcp_call->call, &options.hold_fd, err);
    return rc < 0 ? rc : link_connect(tool->server, mcp_call->tenant, &options, err);
}

static void send_request(struct linked_call *mcp_call)
{
    struct error err = { "out of memory" };
    if (mcp_call->socket)
        bufferevent_free(take_pointer(&mcp_call->socket));
    mcp_call->tries++;
    auto_close int fd = connect_to_link(mcp_call, &err);
    if (fd >= 0 && evutil_make_socket_nonblocking(fd) == 0 &&
        (mcp_call->socket =
             bufferevent_socket_new(mcp_call->runner->base, fd, BEV_OPT_CLOSE_ON_FREE))) {
        take_fd(&fd);
        bufferevent_setcb(mcp_call->socket, on_read, NULL, on_end, mcp_call);
        if (bufferevent_enable(mcp_call->socket, EV_READ) == 0 &&
            message_add(bufferevent_get_output(mcp_call->socket), LINK_CALL,
                        buf_span(&mcp_call->request)))
            return;
    }
    answer(mcp_call, (struct message){ LINK_NOT_STARTED, span_of(err.message) });
}

void mcp_call_start(struct tool_runner *runner, cordon_call *call, struct span arguments,
                    const char *tenant)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    const struct tool *tool = info->function_data;
    struct linked_call *mcp_call = malloc(sizeof(*mcp_call));
    if (!mcp_call) {
        answer_call(runner, call, (struct message){ LINK_NOT_STARTED, span_of("out of memory") });
        return;
    }
    *mcp_call =
        (struct linked_call){ .runner = runner, call, info->run, tenant ? strdup(tenant) : NULL };
    LIST_INSERT_HEAD(&runner->mcp_calls, mcp_call, link);
    mcp_call->watchdog = (struct watchdog){ .on_hung = on_hung, .data = mcp_call };
    bool is_watched = watchdog_start(&mcp_call->watchdog, runner, call);
    mcp_call->request.failed = !is_watched || (tenant && !mcp_call->tenant);
    buf_add_field(&mcp_call->request, span_of(tool->remote_name));
    buf_add_field(&mcp_call->request, (struct span){ arguments.data + 1, arguments.len - 2 });
    buf_add_field(&mcp_call->request, tool->declared.input_schema);
    buf_add_field(&mcp_call->request, span_of(info->idempotency_key));
    send_request(mcp_call);
}

void mcp_calls_cancel(struct tool_runner *runner, const cordon_run *run)
{
    for (struct linked_call *mcp_call = LIST_FIRST(&runner->mcp_calls), *next; mcp_call;
         mcp_call = next) {
        next = LIST_NEXT(mcp_call, link);
        if (run && mcp_call->run != run)
            continue;
        const struct cordon_result *result = cordon_run_result(mcp_call->run);
        if (result && !result->continuation)
            send_byte(mcp_call, LINK_RUN_IS_OVER);
        close_socket(mcp_call);
        mcp_call_free(mcp_call);
    }
}
