/* `cordon sandbox call`: one command or transfer in a held machine. It ends with this process. */
#include "base/file.h"
#include "base/io.h"
#include "base/json.h"
#include "base/time.h"
#include "cli/sandbox/approvals.h"
#include "cli/sandbox/piped.h"
#include "sandbox/copy.h"
#include "sandbox/excerpt.h"
#include "sandbox/session.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <tar.h>

enum {
    DEFAULT_OUTPUT_BYTES = 16 << 20,
    DEFAULT_FILE_BYTES = 64 << 20,
    /* What a package holds in memory. Node has no string of twice this. */
    MAX_HELD_BYTES = 256 << 20,
    MAX_REASON_OUTPUT_BYTES = 1024,
    TAR_BLOCK_BYTES = 512
};

struct call {
    const struct places *places;
    struct piped *piped;
    struct machine machine;
    const struct field *arguments;
    struct excerpt stdout_text, stderr_text;
    uint64_t max_file_bytes;
};

static int keep_output(struct session *session, enum answer type, struct span bytes,
                       struct error *err)
{
    struct call *call = session->data;
    if (type != ANSWER_CUT)
        excerpt_add(type == ANSWER_STDERR ? &call->stderr_text : &call->stdout_text, bytes);
    return 0;
}

/* A task's stdout is a file, which is the reply's bytes. */
static int keep_file(struct session *session, enum answer type, struct span bytes,
                     struct error *err)
{
    struct call *call = session->data;
    struct buf *file = &call->piped->bytes;
    if (type != ANSWER_STDOUT)
        return keep_output(session, type, bytes, err);
    if (bytes.len > call->max_file_bytes - file->len)
        return fail(err, -EFBIG, "the file is larger than %" PRIu64 " bytes", call->max_file_bytes);
    buf_add_span(file, bytes);
    return file->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

static void on_held(struct session *session, const char *id)
{
    const struct call *call = session->data;
    approval_prompt(call->places, id, false);
}

static int run_session(struct call *call, struct session *session, struct error *err)
{
    session->on_output = session->start.task == TASK_PROGRAM ? keep_output : keep_file;
    session->data = call;
    int rc = session_run(&call->machine, session, err);
    if (rc < 0 && session->failure == FAILURE_NOT_FOUND)
        call->piped->code = "SANDBOX_NOT_FOUND";
    return rc;
}

static void reply_with_output(struct call *call)
{
    struct buf *reply = &call->piped->reply, *bytes = &call->piped->bytes;
    bool is_cut = excerpt_is_cut(&call->stdout_text) || excerpt_is_cut(&call->stderr_text);
    json_add_flag_member(reply, "truncated", is_cut);
    json_add_count_member(reply, "stdoutTotalBytes", call->stdout_text.total_bytes);
    json_add_count_member(reply, "stderrTotalBytes", call->stderr_text.total_bytes);
    excerpt_show(&call->stdout_text, bytes);
    json_add_count_member(reply, "stdoutBytes", bytes->len);
    excerpt_show(&call->stderr_text, bytes);
    call->piped->has_output = true;
}

static int exec(struct call *call, struct error *err)
{
    const struct field *arguments = call->arguments;
    auto_buf struct buf command = { 0 };
    auto_buf struct buf environment = { 0 };
    char folder[PATH_MAX] = "", user[NAME_SIZE] = "";
    uint64_t timeout_ms = DEFAULT_TIMEOUT_MS, max_bytes = DEFAULT_OUTPUT_BYTES;
    int rc;
    if ((rc = piped_read_list(MEMBER(arguments, "command"), &command, err)) < 0 ||
        (rc = piped_read_environment(MEMBER(arguments, "env"), &environment, err)) < 0 ||
        (rc = field_copy(MEMBER(arguments, "cwd"), folder, sizeof(folder), err)) < 0 ||
        (rc = field_copy(MEMBER(arguments, "user"), user, sizeof(user), err)) < 0 ||
        (rc = field_number(MEMBER(arguments, "timeoutMs"), 1, MAX_PIPED_NUMBER, &timeout_ms, err)) <
            0 ||
        (rc = field_number(MEMBER(arguments, "maxOutputBytes"), 0, MAX_HELD_BYTES, &max_bytes,
                           err)) < 0)
        return rc;
    if (!command.len)
        return fail(err, -EINVAL, "the command names no program");

    struct session session = { { TASK_PROGRAM, .user = span_of(user), span_of(folder),
                                 buf_span(&command), buf_span(&environment) },
                               timeout_ms,
                               .input_fd = STDIN_FILENO,
                               .on_held = on_held };
    call->stdout_text.max_bytes = call->stderr_text.max_bytes = max_bytes;
    rc = run_session(call, &session, err);
    reply_with_output(call);
    if (rc < 0)
        return rc;
    struct buf *reply = &call->piped->reply;
    json_add_count_member(reply, "exitCode",
                          (uint64_t)ending_exit_code(session.ending, session.value));
    json_add_flag_member(reply, "timedOut", session.ending == ENDING_TIMED_OUT);
    json_add_flag_member(reply, "outOfMemory", session.ending == ENDING_OUT_OF_MEMORY);
    return 0;
}

/* One of the agent's own, which says on its stderr why it failed. */
static int run_task(struct call *call, const struct start *start, int input_fd, struct error *err)
{
    struct session session = { *start, DEFAULT_TIMEOUT_MS, .input_fd = input_fd };
    call->stderr_text.max_bytes = 2 * MAX_REASON_OUTPUT_BYTES;
    int rc = run_session(call, &session, err);
    int code = ending_exit_code(session.ending, session.value);
    if (rc < 0 || !code)
        return rc;
    if (code == EXIT_NO_SUCH_FILE)
        call->piped->code = "SANDBOX_NOT_FOUND";
    struct span rest = buf_span(&call->stderr_text.head), reason;
    span_cut(&rest, '\n', &reason);
    return reason.len ? fail(err, -EREMOTEIO, "%.*s", SPAN_ARGS(reason))
                      : fail(err, -EREMOTEIO, "the transfer ended with exit code %d", code);
}

static int read_path(const struct call *call, const char *key, char path[PATH_MAX],
                     struct error *err)
{
    struct field field = field_of(call->arguments, key);
    path[0] = '\0';
    int rc = field_copy(&field, path, PATH_MAX, err);
    return rc == 0 && !path[0] ? field_refuse(&field, err, "is missing") : rc;
}

static int read_file(struct call *call, struct error *err)
{
    char path[PATH_MAX];
    call->max_file_bytes = DEFAULT_FILE_BYTES;
    int rc = read_path(call, "path", path, err)
                 ?: field_number(MEMBER(call->arguments, "maxBytes"), 0, MAX_HELD_BYTES,
                                 &call->max_file_bytes, err);
    struct start start = { TASK_READ_FILE, .arguments = { path, strlen(path) + 1 } };
    return rc ?: run_task(call, &start, -1, err);
}

/* In GNU's tar format, where an entry of type L holds the next one's name. */
static int write_entry(int fd, char type, uint64_t mode, struct span content)
{
    static const char zeros[TAR_BLOCK_BYTES];
    struct {
        char name[100], mode[8], owner[16], size[12], time[12], checksum[8], type, link[100];
        char magic[8], rest[247];
    } header = { "-", .checksum = "        ", .type = type, .magic = "ustar  " };
    snprintf(header.mode, sizeof(header.mode), "%o", (unsigned)mode & 0777);
    snprintf(header.size, sizeof(header.size), "%o", (unsigned)content.len);
    snprintf(header.time, sizeof(header.time), "%o", (unsigned)(wall_ms() / 1000));
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof(header); i++)
        sum += ((const unsigned char *)&header)[i];
    snprintf(header.checksum, sizeof(header.checksum), "%06o", sum);
    return io_write(fd, (struct span){ (const char *)&header, sizeof(header) })
               ?: io_write(fd, content)
               ?: io_write(fd, (struct span){ zeros, -content.len % TAR_BLOCK_BYTES });
}

static int write_file(struct call *call, struct error *err)
{
    static const char end[2 * TAR_BLOCK_BYTES];
    char path[PATH_MAX];
    uint64_t mode = DEFAULT_FILE_MODE;
    auto_buf struct buf content = { 0 };
    int rc = read_path(call, "path", path, err)
                 ?: field_number(MEMBER(call->arguments, "mode"), 0, 0777, &mode, err)
                 ?: file_read("-", MAX_HELD_BYTES, &content, err);
    if (rc < 0)
        return rc;
    if (path[strlen(path) - 1] == '/')
        return fail(err, -EINVAL, "%.300s is the path of a folder", path);
    if (content.len > MAX_HELD_BYTES)
        return fail(err, -EFBIG, "the file is larger than %d bytes, so copy it in", MAX_HELD_BYTES);
    auto_close int fd = memfd_create("tarball", MFD_CLOEXEC);
    rc = fd < 0 ? -errno
                : write_entry(fd, 'L', 0, (struct span){ path, strlen(path) + 1 })
                      ?: write_entry(fd, REGTYPE, mode, buf_span(&content))
                      ?: io_write(fd, (struct span){ end, sizeof(end) });
    if (rc < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return fail_errno(err, rc ?: -errno, "cannot hold the file");
    struct start start = { TASK_WRITE_FILES };
    if (!field_is_set(MEMBER(call->arguments, "mode")))
        start.arguments = (struct span){ KEEP_MODES, sizeof(KEEP_MODES) };
    return run_task(call, &start, fd, err);
}

static void pass_guest_warning(const char *line)
{
    say("cordon: in the sandbox: %s", line);
}

static int copy(struct call *call, bool is_outward, struct error *err)
{
    char source[PATH_MAX], destination[PATH_MAX];
    struct copy job = { source, destination, is_outward, .max_bytes = DEFAULT_COPY_OUT_BYTES,
                        is_outward ? pass_guest_warning : notify };
    return read_path(call, "source", source, err)
               ?: read_path(call, "destination", destination, err)
               ?: field_number(MEMBER(call->arguments, "maxBytes"), 1, MAX_PIPED_NUMBER,
                               &job.max_bytes, err)
               ?: copy_run(&call->machine, &job, err);
}

static int copy_in(struct call *call, struct error *err)
{
    return copy(call, false, err);
}

static int copy_out(struct call *call, struct error *err)
{
    return copy(call, true, err);
}

static const struct method {
    const char *name, *keys;
    int (*run)(struct call *call, struct error *err);
} methods[] = {
    { "exec", "command env cwd user timeoutMs maxOutputBytes", exec },
    { "readFile", "path maxBytes", read_file },
    { "writeFile", "path mode", write_file },
    { "copyIn", "source destination", copy_in },
    { "copyOut", "source destination maxBytes", copy_out },
};

/* Whether the machine has ended is asked of the host, since a guest chooses its errors' words. */
static void classify(struct call *call, const char *id, int rc)
{
    auto_machine struct machine again = NO_MACHINE;
    struct error ignored;
    if (machine_find(call->places, id, &again, &ignored) == -ESRCH)
        call->piped->code = "SANDBOX_ENDED";
    else if (rc == -EFBIG)
        call->piped->code = "SANDBOX_TOO_LARGE";
    else if (!call->piped->code && (rc == -EREMOTE || rc == -EREMOTEIO || rc == -EUSERS))
        call->piped->code = "SANDBOX_REFUSED";
}

static int serve(const struct places *places, struct piped *piped, void *data, struct error *err)
{
    char id[ID_SIZE] = "";
    int rc =
        field_copy(MEMBER(&piped->request, "machine"), id, sizeof(id), err) ?: name_check(id, err);
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(methods); i++) {
        struct field arguments = { field_of(&piped->request, methods[i].name).json };
        if (!field_is_set(&arguments))
            continue;
        struct call call = { places, piped, NO_MACHINE, &arguments };
        rc = field_check_object(&arguments, methods[i].keys, err)
                 ?: machine_find(places, id, &call.machine, err) ?: methods[i].run(&call, err);
        machine_forget(&call.machine);
        excerpt_free(&call.stdout_text);
        excerpt_free(&call.stderr_text);
        if (rc < 0)
            classify(&call, id, rc);
        return rc;
    }
    return rc ?: fail(err, -EPROTO, "this cordon does not know that call");
}

static int run(const struct places *places, struct options *options, struct error *err)
{
    return piped_serve(places, serve, NULL);
}

const struct action sandbox_call_action = {
    "call", "For the packages: do one thing in a held machine", { "sandbox call", "" }, run
};
