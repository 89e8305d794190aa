#include "cli/sandbox/piped.h"

#include "base/io.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "channel/message.h"

enum {
    /* Escapes can make text six times as long. */
    MAX_PIPED_BYTES = 8 * MAX_ASK_BYTES,
    MAX_DEPTH = 32
};

static int receive(struct buf *storage, struct field *request, struct error *err)
{
    struct message message;
    int rc = message_receive(STDIN_FILENO, MAX_PIPED_BYTES, NEVER, storage, &message);
    if (rc == -EMSGSIZE)
        return fail(err, ERR_INVALID, "the request exceeds %d bytes", MAX_PIPED_BYTES);
    if (rc < 0)
        return fail_errno(err, rc, "cannot read the request");
    if (message.type != PIPED_VERSION)
        return fail(err, ERR_VERSION, "this cordon is older than the package that uses it");
    request->json = message.body;
    rc = value_check_plain(message.body, MAX_DEPTH, err);
    if (rc < 0)
        return rc;
    return field_check_object(request, NULL, err);
}

static void describe_failure(struct piped *piped, int rc, const struct error *err)
{
    bool is_invalid = exit_code_of(rc) == EXIT_USAGE || rc == ERR_TOO_LARGE;
    const char *usual_code = is_invalid ? "SANDBOX_INVALID" : "SANDBOX_FAILED";
    if (!piped->has_output || piped->reply.failed || piped->bytes.failed) {
        buf_free(&piped->reply);
        buf_free(&piped->bytes);
        buf_add_char(&piped->reply, '{');
    }
    json_add_key(&piped->reply, "error");
    buf_add_char(&piped->reply, '{');
    json_add_text_member(&piped->reply, "code", piped->code ?: usual_code);
    /* It may quote a guest, and is likely to reach a terminal. */
    auto_buf struct buf visible = { 0 };
    text_add_visible(&visible, span_of(err->message), false);
    json_add_span_member(&piped->reply, "message", buf_span(&visible));
    buf_add_char(&piped->reply, '}');
}

int piped_serve(struct service *service,
                int (*serve)(struct service *service, struct piped *piped, void *data,
                             struct error *err),
                void *data)
{
    auto_buf struct buf storage = { 0 };
    struct piped piped = { 0 };
    struct error err;
    buf_add_char(&piped.reply, '{');
    int rc = receive(&storage, &piped.request, &err);
    if (rc == 0)
        rc = serve(service, &piped, data, &err);
    if (rc == 0 && (piped.reply.failed || piped.bytes.failed))
        rc = fail_memory(&err);
    if (rc < 0)
        describe_failure(&piped, rc, &err);
    json_add_count_member(&piped.reply, "bytes", piped.bytes.len);
    buf_add_str(&piped.reply, "}\n");
    int written = io_write(STDOUT_FILENO, buf_span(&piped.reply));
    if (written == 0)
        written = io_write(STDOUT_FILENO, buf_span(&piped.bytes));
    buf_free(&piped.reply);
    buf_free(&piped.bytes);
    return rc < 0 || written < 0 ? EXIT_FAILED : 0;
}
