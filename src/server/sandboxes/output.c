/* A command's output as text in JSON, where a character may have come in two pieces. */
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "server/sandboxes/commands.h"

#include <inttypes.h>

enum {
    /* A line feed, so that nothing between takes the stream for dead. */
    HEARTBEAT_MS = 15000,
    MAX_CHARACTER_BYTES = 4
};

int await_answer(struct request *r, struct exchange *exchange, int timeout_ms, bool yields)
{
    int rc = request_wait(r, exchange->fd, timeout_ms, yields);
    return rc <= 0 ? rc : exchange_next(exchange, NEVER, &r->err) ?: 1;
}

static size_t unfinished_bytes(struct span text)
{
    for (size_t count = 1; count < MAX_CHARACTER_BYTES && count <= text.len; count++) {
        uint8_t byte = (uint8_t)text.data[text.len - count];
        if ((byte & 0xc0) != 0x80)
            return count < (byte >= 0xf0   ? 4U
                            : byte >= 0xe0 ? 3U
                            : byte >= 0xc0 ? 2U
                                           : 1U)
                       ? count
                       : 0;
    }
    return 0;
}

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

static int pass_on(struct request *r, const struct message *answer, struct buf texts[2])
{
    bool is_stderr = answer->type != ANSWER_STDOUT;
    struct buf *text = &texts[is_stderr];
    uint64_t cut_bytes;
    if (answer->type == ANSWER_STDOUT || answer->type == ANSWER_STDERR)
        buf_add_span(text, answer->body);
    else if (answer->type == ANSWER_CUT && read_u64(&(struct reader){ answer->body }, &cut_bytes))
        buf_printf(text, "\ncordon: %" PRIu64 " bytes of output are missing here\n", cut_bytes);
    return send_text(r, is_stderr, text, unfinished_bytes(buf_span(text)));
}

/* In the stream, since its status has gone out. A client must not take this for a reason to retry.
 */
static int send_end(struct request *r, int rc)
{
    auto_buf struct buf json = { 0 };
    if (r->refusal_code)
        return rc;
    buf_add_str(&json, "{\"stream\":\"error\",\"data\":{\"code\":\"sandbox_stream_closed\"");
    json_add_text_member(&json, "message", r->err.message);
    buf_add_str(&json, "}}");
    return reply_line(r, &json) ?: reply_end(r) ?: refuse(r, 410, "sandbox_stopped", "the session has stopped");
}

int output_follow(struct request *r, struct exchange *exchange, bool sends_output, bool yields)
{
    struct buf texts[2] = { 0 };
    int rc = 0;
    request_rest(r);
    for (bool has_answer = true; rc >= 0 && exchange->answer.type != ANSWER_EXIT;
         has_answer = rc > 0) {
        rc = !has_answer    ? reply_piece(r, span_of("\n"))
             : sends_output ? pass_on(r, &exchange->answer, texts)
                            : 0;
        rc = rc ?: await_answer(r, exchange, HEARTBEAT_MS, yields);
    }
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        rc = MIN(rc, 0) ?: send_text(r, i, &texts[i], 0);
        buf_free(&texts[i]);
    }
    return rc < 0 ? send_end(r, rc) : 0;
}
