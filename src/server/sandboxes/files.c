/* The routes of files. Paths and archives are the guest's to read, and bytes only pass through. */
#include "base/io.h"
#include "base/text.h"
#include "base/time.h"
#include "server/sandboxes/commands.h"

#include <poll.h>

enum {
    KEPT_ERROR_BYTES = 400,
    /* A guest that neither reads nor ends holds a thread until then. */
    TASK_MS = 3600 * 1000
};

struct task_run {
    struct sandbox it;
    struct exchange exchange;
    struct buf errors;
    bool sends_output;
};

static void task_free(struct task_run *task)
{
    exchange_close(&task->exchange);
    sandbox_release(&task->it);
    buf_free(&task->errors);
}

#define NO_TASK ((struct task_run){ NO_SANDBOX, NO_EXCHANGE })

static int send_bytes(struct request *r, struct span bytes)
{
    if (!r->status)
        reply_begin(r, "application/octet-stream");
    return reply_piece(r, bytes);
}

/* Takes one answer, and returns 1 once the task has succeeded. */
static int take_answer(struct request *r, struct task_run *task)
{
    const struct message *answer = &task->exchange.answer;
    int rc = await_answer(r, &task->exchange, -1, false);
    if (rc <= 0)
        return or_stopped(r, &task->it, rc);
    if (answer->type == ANSWER_STDOUT && task->sends_output)
        return send_bytes(r, answer->body);
    if (answer->type == ANSWER_STDERR && task->errors.len < KEPT_ERROR_BYTES)
        buf_add_span(&task->errors, utf8_cut(answer->body, KEPT_ERROR_BYTES));
    if (answer->type != ANSWER_EXIT)
        return 0;
    unsigned code = exit_code_of((uint8_t)answer->body.data[0], (uint8_t)answer->body.data[1]);
    struct span words = text_trim(buf_span(&task->errors));
    if (!code)
        return 1;
    return refuse(r, code == EXIT_NO_SUCH_FILE ? 404 : 400,
                  code == EXIT_NO_SUCH_FILE ? "not_found" : "file_error", "%.*s",
                  SPAN_ARGS(words.len ? words : span_of("the guest gave up")));
}

static int begin(struct request *r, struct task_run *task, const struct start *start)
{
    request_rest(r);
    return or_stopped(r, &task->it,
                      session_open(&task->exchange, &task->it.machine, start, 0, TASK_MS, &r->err));
}

static int finish(struct request *r, struct task_run *task)
{
    int rc = 0;
    message_send(task->exchange.fd, ASK_END, span_of(""));
    while (rc == 0)
        rc = take_answer(r, task);
    return MIN(rc, 0);
}

static int reply_empty(struct request *r)
{
    return reply(r, 200, JSON_TYPE, span_of("{}\n"));
}

static int pass_body(struct request *r, struct task_run *task)
{
    struct span bytes;
    int rc = 0;
    while (rc == 0 && (rc = request_read(r, &bytes)) == 0 && bytes.len) {
        /* If this fails, the answer says why. */
        message_send(task->exchange.fd, ASK_INPUT, bytes);
        while (rc == 0 && poll(&(struct pollfd){ task->exchange.fd, POLLIN, 0 }, 1, 0) > 0)
            rc = take_answer(r, task);
    }
    return rc;
}

/* A client that is still sending may not read an answer, and an archive can end before its body. */
static int drop_body(struct request *r)
{
    struct span bytes;
    int rc;
    while ((rc = request_read(r, &bytes)) == 0 && bytes.len)
        ;
    return rc;
}

int files_write(struct request *r)
{
    auto_with(task_free) struct task_run task = NO_TASK;
    /* Vercel's clients send the default mode when their caller gives none. */
    struct start start = { TASK_WRITE_FILES, .arguments = { KEEP_MODES, sizeof(KEEP_MODES) } };
    http_find(r->head, "x-cwd", &start.folder);
    int rc = find_running(r, false, &task.it) ?: request_audit(r, "files.write", task.it.box.name, NULL) ?: begin(r, &task, &start);
    if (rc == 0 && (rc = pass_body(r, &task)) == 0)
        rc = finish(r, &task);
    if (rc < 0 && r->refusal_status != 410 &&
        !(r->refusal_code && strcmp(r->refusal_code, "file_error") == 0))
        return rc;
    request_rest(r);
    return drop_body(r) ?: MIN(rc, 0) ?: reply_empty(r);
}

static int read_path(struct request *r, struct buf *out)
{
    auto_buf struct buf path = { 0 };
    int rc = field_require(BODY(r, "path"), &r->err) ?: field_text(BODY(r, "path"), PATH_MAX, &path, &r->err)
                 ?: field_text(BODY(r, "cwd"), PATH_MAX, out, &r->err);
    if (span_starts(buf_span(&path), "/"))
        buf_truncate(out, 0);
    buf_add_str(out, out->len ? "/" : "");
    strings_add(out, buf_span(&path).data);
    return or_bad_request(r, rc) ?: out->failed ? fail(&r->err, -ENOMEM, "out of memory") : 0;
}

int files_read(struct request *r)
{
    auto_with(task_free) struct task_run task = NO_TASK;
    auto_buf struct buf path = { 0 };
    task.sends_output = true;
    return request_read_object(r, SMALL_BODY_BYTES, "path cwd") ?: find_running(r, false, &task.it) ?: read_path(r, &path)
               ?: begin(r, &task, &(struct start){ TASK_READ_FILE, .arguments = buf_span(&path) }) ?: finish(r, &task)
               ?: send_bytes(r, span_of("")) ?: reply_end(r);
}

int files_make_folder(struct request *r)
{
    auto_with(task_free) struct task_run task = NO_TASK;
    auto_buf struct buf arguments = { 0 };
    bool makes_parents = true;
    int rc = request_read_object(r, SMALL_BODY_BYTES, "path cwd recursive") ?: find_running(r, false, &task.it) ?: read_path(r, &arguments)
                 ?: or_bad_request(r, field_flag(BODY(r, "recursive"), &makes_parents, &r->err));
    if (makes_parents)
        strings_add(&arguments, "parents");
    return rc ?: begin(r, &task, &(struct start){ TASK_MAKE_FOLDER, .arguments = buf_span(&arguments) }) ?: finish(r, &task) ?: reply_empty(r);
}
