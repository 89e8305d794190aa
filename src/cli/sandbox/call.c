/* `cordon sandbox call`: one command or transfer in a held machine. It ends with this process. */
#include "base/file.h"
#include "base/json.h"
#include "cli/sandbox/commands.h"
#include "cli/sandbox/piped.h"
#include "sandbox/excerpt.h"

#include <inttypes.h>
#include <limits.h>

enum {
    DEFAULT_OUTPUT_BYTES = 16 << 20,
    DEFAULT_FILE_BYTES = 64 << 20,
    /* What a package holds in memory. Node has no string of twice this. */
    MAX_HELD_BYTES = 256 << 20
};

#define NO_MODE UINT64_MAX

struct piped_call {
    struct service *service;
    struct piped *piped;
    struct machine machine;
    struct excerpt stdout_text, stderr_text;

    /* Its arguments. */
    struct buf command, environment;
    char path[PATH_MAX], destination[PATH_MAX], folder[PATH_MAX], user[NAME_SIZE];
    uint64_t timeout_ms, max_bytes, mode;
};

static void call_free(struct piped_call *call)
{
    machine_end(&call->machine);
    excerpt_free(&call->stdout_text);
    excerpt_free(&call->stderr_text);
    buf_free(&call->command);
    buf_free(&call->environment);
}

static int on_event(void *data, const struct exec_event *event, struct error *err)
{
    struct piped_call *call = data;
    if (event->type == EXEC_STDOUT)
        excerpt_add(&call->stdout_text, event->bytes);
    else if (event->type == EXEC_STDERR)
        excerpt_add(&call->stderr_text, event->bytes);
    else if (event->type == EXEC_HELD)
        approval_prompt(call->service, event->bytes.data, false);
    return 0;
}

static void reply_with_output(struct piped_call *call)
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

static int run_command(struct piped_call *call, struct error *err)
{
    if (!call->command.len)
        return fail(err, ERR_INVALID, "the command names no program");

    struct exec_spec spec = { { .user = span_of(call->user),
                                .folder = span_of(call->folder),
                                .arguments = buf_span(&call->command),
                                .environment = buf_span(&call->environment) },
                              call->timeout_ms };
    struct exec_input input = { .has_fd = true, .fd = STDIN_FILENO };
    struct exec_handler handler = { on_event, .data = call };
    auto_exec struct exec exec = NO_EXEC;
    call->stdout_text.max_bytes = call->stderr_text.max_bytes = call->max_bytes;
    int rc = commands_run(call->service, cli_caller(), &call->machine, spec, &input, &handler,
                          &exec, err);
    reply_with_output(call);
    if (rc < 0)
        return rc;

    struct buf *reply = &call->piped->reply;
    json_add_count_member(reply, "exitCode", (uint64_t)ending_exit_code(exec.ending, exec.value));
    json_add_flag_member(reply, "timedOut", exec.ending == ENDING_TIMED_OUT);
    json_add_flag_member(reply, "outOfMemory", exec.ending == ENDING_OUT_OF_MEMORY);
    return 0;
}

/* The file is the reply's bytes. */
static int keep_file(void *data, struct span bytes, struct error *err)
{
    struct piped_call *call = data;
    struct buf *file = &call->piped->bytes;
    if (bytes.len > call->max_bytes - file->len) {
        call->piped->code = "SANDBOX_TOO_LARGE";
        return fail(err, ERR_TOO_LARGE, "the file is larger than %" PRIu64 " bytes",
                    call->max_bytes);
    }
    buf_add_span(file, bytes);
    return file->failed ? fail_memory(err) : 0;
}

static int transfer(struct piped_call *call, struct file_request *request, struct error *err)
{
    request->path = span_of(call->path);
    request->transfer.data = call;
    request->transfer.timeout_ms = call->timeout_ms;
    return commands_transfer(call->service, cli_caller(), &call->machine, request, err);
}

static int read_file(struct piped_call *call, struct error *err)
{
    return transfer(call, &(struct file_request){ FILE_READ, .transfer.write = keep_file }, err);
}

static int write_file(struct piped_call *call, struct error *err)
{
    auto_buf struct buf content = { 0 };
    int rc = file_read("-", MAX_HELD_BYTES, &content, err);
    if (rc < 0)
        return rc;
    if (call->path[strlen(call->path) - 1] == '/')
        return fail(err, ERR_INVALID, "%.300s is the path of a folder", call->path);
    if (content.len > MAX_HELD_BYTES) {
        call->piped->code = "SANDBOX_TOO_LARGE";
        return fail(err, ERR_TOO_LARGE, "the file is larger than %d bytes, so copy it in",
                    MAX_HELD_BYTES);
    }

    struct file_request request = { FILE_WRITE, .transfer.input.bytes = buf_span(&content) };
    request.mode = call->mode == NO_MODE ? NULL : &call->mode;
    return transfer(call, &request, err);
}

static void pass_guest_warning(const char *line)
{
    say("cordon: in the sandbox: %s", line);
}

static int copy_in(struct piped_call *call, struct error *err)
{
    struct copy copy = { call->path, call->destination, .on_warning = notify };
    return commands_copy(call->service, cli_caller(), &call->machine, &copy, err);
}

static int copy_out(struct piped_call *call, struct error *err)
{
    struct copy copy = { call->path, call->destination, true,
                         NULL,       call->max_bytes,   pass_guest_warning };
    int rc = commands_copy(call->service, cli_caller(), &call->machine, &copy, err);
    if (rc == ERR_TOO_LARGE)
        call->piped->code = "SANDBOX_TOO_LARGE";
    return rc;
}

static int read_path(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    char *path = place;
    int rc = field_copy(value, path, PATH_MAX, err);
    return rc == 0 && !path[0] ? field_refuse(value, err, "is missing") : rc;
}

#define PATH_AT(field) read_path, offsetof(struct piped_call, field), .is_required = true

static const struct member exec_members[] = {
    { "command", STRINGS_AT(struct piped_call, command, MAX_ASK_BYTES) },
    { "env", VARIABLES_AT(struct piped_call, environment, MAX_ASK_BYTES) },
    { "cwd", CHARS_AT(struct piped_call, folder) },
    { "user", CHARS_AT(struct piped_call, user) },
    { "timeoutMs", NUMBER_AT(struct piped_call, timeout_ms, 1, MAX_PIPED_NUMBER) },
    { "maxOutputBytes", NUMBER_AT(struct piped_call, max_bytes, 0, MAX_HELD_BYTES) },
    { 0 },
};

static const struct member read_members[] = {
    { "path", PATH_AT(path) },
    { "maxBytes", NUMBER_AT(struct piped_call, max_bytes, 0, MAX_HELD_BYTES) },
    { 0 },
};

static const struct member write_members[] = {
    { "path", PATH_AT(path) },
    { "mode", NUMBER_AT(struct piped_call, mode, 0, 0777) },
    { 0 },
};

static const struct member copy_in_members[] = {
    { "source", PATH_AT(path) },
    { "destination", PATH_AT(destination) },
    { 0 },
};

static const struct member copy_out_members[] = {
    { "source", PATH_AT(path) },
    { "destination", PATH_AT(destination) },
    { "maxBytes", NUMBER_AT(struct piped_call, max_bytes, 1, MAX_PIPED_NUMBER) },
    { 0 },
};

static const struct piped_method {
    const char *name;
    const struct member *members;
    int (*run)(struct piped_call *call, struct error *err);
    uint64_t default_max_bytes;
} methods[] = {
    { "exec", exec_members, run_command, DEFAULT_OUTPUT_BYTES },
    { "readFile", read_members, read_file, DEFAULT_FILE_BYTES },
    { "writeFile", write_members, write_file },
    { "copyIn", copy_in_members, copy_in },
    { "copyOut", copy_out_members, copy_out, DEFAULT_COPY_OUT_BYTES },
};

/* Whether the machine has ended is asked of the host, since a guest chooses its errors' words. */
static void classify(const struct piped_call *call, const char *id, int rc)
{
    auto_machine struct machine again = NO_MACHINE;
    struct error ignored;
    if (rc == ERR_NOT_RUNNING ||
        machines_find(call->service, cli_caller(), id, &again, &ignored) == ERR_NOT_RUNNING)
        call->piped->code = "SANDBOX_ENDED";
    else if (rc == ERR_NO_PROGRAM || rc == ERR_NOT_FOUND)
        call->piped->code = "SANDBOX_NOT_FOUND";
    else if (rc == ERR_GUEST_FAILED || rc == ERR_FILE_FAILED || rc == ERR_OVER_QUOTA)
        call->piped->code = "SANDBOX_REFUSED";
}

static int perform(struct piped_call *call, const struct piped_method *method, const char *id,
                   struct error *err)
{
    /* With no path, since the caller knows its arguments by their own names. */
    struct field arguments = { field_of(&call->piped->request, method->name).json };
    call->max_bytes = method->default_max_bytes;
    int rc = members_read(&arguments, method->members, call, err);
    if (rc < 0)
        return rc;

    rc = machines_find(call->service, cli_caller(), id, &call->machine, err);
    if (rc < 0)
        return rc;
    return method->run(call, err);
}

static int serve(struct service *service, struct piped *piped, void *data, struct error *err)
{
    char id[ID_SIZE] = "";
    int rc = field_copy(MEMBER(&piped->request, "machine"), id, sizeof(id), err);
    if (rc < 0)
        return rc;

    for (const struct piped_method *method = methods; method < methods + ARRAY_LEN(methods);
         method++) {
        if (!field_is_set(MEMBER(&piped->request, method->name)))
            continue;

        auto_with(call_free) struct piped_call call = { service, piped, NO_MACHINE,
                                                        .timeout_ms = DEFAULT_TIMEOUT_MS,
                                                        .mode = NO_MODE };
        rc = perform(&call, method, id, err);
        if (rc < 0)
            classify(&call, id, rc);
        return rc;
    }
    return fail(err, ERR_VERSION, "this cordon does not know that call");
}

static int run(struct service *service, struct options *options, struct error *err)
{
    return piped_serve(service, serve, NULL);
}

const struct action sandbox_call_action = {
    "call", "For the packages: do one thing in a held machine", { "sandbox call", "" }, run
};
