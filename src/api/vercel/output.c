/* A command's streams. Its output is text in JSON, where a character may come in two pieces. */
#include "api/vercel/commands.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"

#include <fcntl.h>
#include <inttypes.h>

enum {
    /* fetch() follows 20 redirects, and waits 5 minutes for a head. A proxy may wait only one. */
    MAX_REDIRECTS = 19,
    REDIRECT_MS = 240000,
    PROXIED_REDIRECT_MS = 50000
};

static int send_text(struct request *r, bool is_stderr, struct buf *text, size_t kept_bytes)
{
    auto_buf struct buf json = { .failed = text->failed };
    struct span whole = { buf_span(text).data, text->len - kept_bytes };
    if (!whole.len)
        return 0;
    buf_printf(&json, "{\"stream\":\"%s\"", is_stderr ? "stderr" : "stdout");
    json_add_span_member(&json, "data", whole);
    buf_add_char(&json, '}');
    buf_drop_front(text, whole.len);
    if (!text->len)
        buf_free(text);
    return reply_line(r, &json);
}

static int send_event(struct request *r, struct command_answer *stream,
                      const struct exec_event *event)
{
    bool is_stderr = event->type != EXEC_STDOUT;
    struct buf *text = &stream->texts[is_stderr];
    if (event->type == EXEC_STDOUT || event->type == EXEC_STDERR)
        buf_add_span(text, event->bytes);
    else if (event->type == EXEC_GAP)
        buf_printf(text, "\ncordon: %" PRIu64 " bytes of output are missing here\n",
                   event->missing_bytes);
    return send_text(r, is_stderr, text, utf8_unfinished_bytes(buf_span(text)));
}

/* In the stream, since its status has gone out. A client must not take it for a reason to retry. */
static int send_stop(struct request *r)
{
    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"stream\":\"error\",\"data\":{\"code\":\"sandbox_stream_closed\"");
    json_add_text_member(&json, "message", r->err.message);
    buf_add_str(&json, "}}");
    int rc = reply_end_with(r, &json);
    if (rc < 0)
        return rc;
    return fail(&r->err, ERR_NOT_RUNNING, "the session has stopped");
}

static int send_end(struct request *r, struct command_answer *stream)
{
    /* Vercel's clients drop the members that they do not know, so they are told in words. */
    if (stream->sends_output && stream->exec.ending == ENDING_OUT_OF_MEMORY)
        buf_add_str(&stream->texts[1], "\ncordon: killed, because the sandbox ran out of memory\n");
    for (size_t i = 0; i < ARRAY_LEN(stream->texts); i++) {
        int rc = send_text(r, i, &stream->texts[i], 0);
        if (rc < 0)
            return rc;
    }
    if (!stream->details.id)
        return reply_end(r);

    struct details ended = stream->details;
    ended.folder = buf_span(&stream->folder);
    ended.arguments = buf_span(&stream->arguments);
    ended.ending = stream->exec.ending;
    ended.value = stream->exec.value;
    ended.ended_ms = wall_ms();
    auto_buf struct buf json = { .failed = stream->folder.failed || stream->arguments.failed };
    command_add_json(&json, stream->session, &ended);
    return reply_end_with(r, &json);
}

/* It sends `filler` now and then, so that nothing between takes the stream for dead. */
static int await_news(struct request *r, struct command_answer *stream, const char *filler)
{
    uint64_t now_us = monotonic_us();
    if (now_us >= stream->heartbeat_us) {
        if (!r->status)
            reply_begin(r, JSON_TYPE);
        reply_piece(r, span_of(filler));
        stream->heartbeat_us = now_us + HEARTBEAT_US;
    }
    return request_stream_wait(r, stream->exec.connection.fd, stream->heartbeat_us);
}

static int step_through_output(struct request *r, void *state)
{
    struct command_answer *stream = state;
    if (!exec_has_event(&stream->exec))
        return await_news(r, stream, "\n");

    struct exec_event event;
    if (commands_next(&stream->machine, &stream->exec, &event, &r->err) < 0)
        return send_stop(r);
    if (event.type == EXEC_END)
        return send_end(r, stream);

    int rc = stream->sends_output ? send_event(r, stream, &event) : 0;
    return rc < 0 ? rc : STREAM_HAS_MORE;
}

struct ended_command {
    const char *session;
    struct buf json;
};

static void add_ended(void *data, const struct details *command)
{
    struct ended_command *ended = data;
    command_add_json(&ended->json, ended->session, command);
}

/*
 * Vercel's JavaScript client asks again after a restart only if it has had no head. So for as long
 * as it will follow, it is redirected to the same wait, in place of being sent a head.
 */
static void plan_redirect(struct request *r, struct command_answer *stream)
{
    struct span value;
    uint64_t count = 0;
    if (!http_find(r->head, "user-agent", &value) || !span_starts(value, "vercel/sandbox/"))
        return;
    if (query_number(r, "redirects", 0, MAX_REDIRECTS - 1, &count) < 0)
        return;

    bool is_proxied = http_find(r->head, "x-forwarded-proto", &value);
    stream->next_redirect = count + 1;
    stream->heartbeat_us =
        monotonic_us() + (is_proxied ? PROXIED_REDIRECT_MS : REDIRECT_MS) * UINT64_C(1000);
}

static int redirect(struct request *r, const struct command_answer *stream)
{
    buf_printf(&r->headers, "Location: ?wait=true&redirects=%" PRIu64 "\r\n",
               stream->next_redirect);
    return reply(r, 307, JSON_TYPE, span_of("{}"));
}

/* JSON allows spaces before a value. */
static int step_to_end(struct request *r, void *state)
{
    struct command_answer *stream = state;
    if (stream->next_redirect && monotonic_us() >= stream->heartbeat_us)
        return redirect(r, stream);
    if (stream->next_redirect && !exec_has_event(&stream->exec))
        return request_stream_wait(r, stream->exec.connection.fd, stream->heartbeat_us);
    if (!exec_has_event(&stream->exec))
        return await_news(r, stream, " ");

    struct ended_command ended = { stream->session };
    struct exec_query query = { .visit = add_ended, .data = &ended };
    int rc = commands_take_answer(&stream->machine, &stream->exec, &query, &r->err);
    auto_buf struct buf json = ended.json;
    if (rc < 0)
        return rc;
    if (!json.len && !json.failed)
        return fail(&r->err, ERR_NOT_FOUND, "the command did not start");
    return r->status ? reply_end_with(r, &json) : reply_json(r, 200, &json);
}

static void release(void *state)
{
    struct command_answer *stream = state;
    exec_close(&stream->exec);
    machine_end(&stream->machine);
    buf_free(&stream->texts[0]);
    buf_free(&stream->texts[1]);
    buf_free(&stream->folder);
    buf_free(&stream->arguments);
}

int command_stream_begin(struct request *r, enum command_stream_kind kind,
                         const struct sandbox *sandbox, struct command_answer **out)
{
    static const struct {
        struct stream_type type;
        enum stream_at_stop at_stop;
        uint64_t first_heartbeat_us;
    } kinds[] = {
        [COMMAND_RUN] = { { step_through_output, release }, STOP_AWAITS_STREAM, HEARTBEAT_US },
        [COMMAND_LOGS] = { { step_through_output, release }, STOP_ENDS_STREAM, HEARTBEAT_US },
        /* Vercel's clients try again for little more than a second. */
        [COMMAND_END] = { { step_to_end, release }, STOP_LEAVES_STREAM, HEAD_BY_MS * 1000L },
    };
    int rc = admission_take(&r->admission, RESOURCE_COMMAND_STREAM, &r->err);
    if (rc < 0)
        return rc;

    struct command_answer *stream =
        request_stream_begin(r, &kinds[kind].type, sizeof(*stream), kinds[kind].at_stop);
    if (!stream)
        return fail_memory(&r->err);
    *stream = (struct command_answer){ NO_EXEC, sandbox->machine };
    COPY_TEXT(stream->session, sandbox->session.id);
    stream->heartbeat_us = monotonic_us() + kinds[kind].first_heartbeat_us;
    if (kind == COMMAND_END)
        plan_redirect(r, stream);
    /* A session that has stopped has no machine. */
    int folder_fd = sandbox->machine.folder_fd;
    stream->machine.folder_fd = folder_fd < 0 ? -1 : fcntl(folder_fd, F_DUPFD_CLOEXEC, 0);
    if (folder_fd >= 0 && stream->machine.folder_fd < 0)
        return fail_errno(&r->err, -errno, "cannot follow the command");
    *out = stream;
    return 0;
}
