/* A command's output as text in JSON, where a character may have come in two pieces. */
#include "api/vercel/commands.h"
#include "base/json.h"
#include "base/text.h"

#include <inttypes.h>

enum {
    /* A line feed, so that nothing between takes the stream for dead. */
    HEARTBEAT_MS = 15000
};

struct command_output {
    struct request *r;
    bool yields;
    struct buf texts[2]; /* What has yet to be sent of stdout, and of stderr. */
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
    return reply_line(r, &json);
}

static int send_event(void *data, const struct exec_event *event, struct error *err)
{
    struct command_output *output = data;
    bool is_stderr = event->type != EXEC_STDOUT;
    struct buf *text = &output->texts[is_stderr];
    if (event->type == EXEC_STDOUT || event->type == EXEC_STDERR)
        buf_add_span(text, event->bytes);
    else if (event->type == EXEC_GAP)
        buf_printf(text, "\ncordon: %" PRIu64 " bytes of output are missing here\n",
                   event->missing_bytes);
    return send_text(output->r, is_stderr, text, utf8_unfinished_bytes(buf_span(text)));
}

static int await_event(void *data, int fd)
{
    const struct command_output *output = data;
    for (;;) {
        int rc = request_wait(output->r, fd, HEARTBEAT_MS, output->yields);
        if (rc != 0)
            return MIN(rc, 0);

        rc = reply_piece(output->r, span_of("\n"));
        if (rc < 0)
            return rc;
    }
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

int output_follow(struct request *r, struct exec *exec, bool sends_output, bool yields)
{
    struct command_output output = { r, yields };
    struct exec_handler handler = { sends_output ? send_event : NULL, await_event, &output };
    int rc = exec_follow(exec, &handler, &r->err);
    for (size_t i = 0; i < ARRAY_LEN(output.texts); i++) {
        if (rc == 0)
            rc = send_text(r, i, &output.texts[i], 0);
        buf_free(&output.texts[i]);
    }

    bool is_requests = rc == ERR_CALLER_GONE || rc == ERR_SHUTTING_DOWN || rc == ERR_UNAUTHORIZED;
    return rc == 0 || is_requests ? rc : send_stop(r);
}
