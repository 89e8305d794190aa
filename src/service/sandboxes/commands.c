#include "service/sandboxes/commands.h"

#include "base/text.h"
#include "service/sandboxes/command_spans.h"
#include "service/sandboxes/command_text.h"
#include "service/sandboxes/internal.h"

enum {
    MAX_AUDITED_PATH_BYTES = 1000,
    MAX_AUDITED_NAMES_BYTES = 8 * 1024
};

/* Only a temporary machine keeps its lease, and machines_boot() has checked its caller. */
static bool is_callers_own(const struct machine *machine)
{
    return machine->lease_fd >= 0;
}

static int check_role(const struct caller *caller, const struct machine *machine,
                      enum permission permission, struct error *err)
{
    return is_callers_own(machine) ? 0 : caller_check(caller, permission, err);
}

/* What the audit log gets. For a command, its text stands in for the detail. */
struct machine_use {
    const char *action;
    struct span detail;
    const struct start *command;
    struct document *environment; /* It gets the variables of the command's sandbox. */
    struct trace_span *span;
};

/* On a line of its own, after the command. */
static void add_setting(struct buf *detail, const char *label, struct span value)
{
    enum {
        MAX_SETTING_BYTES = 256
    };
    if (!value.len)
        return;
    buf_printf(detail, "\n%s ", label);
    text_add_clean(detail, utf8_cut(value, MAX_SETTING_BYTES));
}

static int audit_use(const struct context *context, const struct sandbox_row *row,
                     struct machine_use use, struct error *err)
{
    auto_buf struct buf detail = { 0 };
    auto_buf struct buf variables = { 0 };
    if (use.command) {
        buf_add_span(&variables, buf_span(&use.environment->text));
        buf_add_span(&variables, use.command->environment);
        command_text_add(&detail, use.command->arguments, buf_span(&variables));
        add_setting(&detail, "as", use.command->user);
        add_setting(&detail, "in", use.command->folder);
    } else {
        text_add_clean(&detail, use.detail);
    }
    if (detail.failed || variables.failed)
        return fail_memory(err);
    return sandbox_audit(context, row, use.action, detail.data, err);
}

static int begin_use(struct service *service, const struct caller *caller,
                     const struct machine *machine, struct machine_use use, struct error *err)
{
    if (is_callers_own(machine))
        return 0;

    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    /* The operator can also find a temporary machine that another process has booted. */
    struct sandbox_row row;
    rc = sandbox_row_find_by_disk(context.store, machine->id, &row, err);
    if (rc == ERR_NOT_FOUND && caller_may(caller, MAY_OPERATE))
        return 0;
    if (rc == ERR_NOT_FOUND)
        return fail(err, ERR_NOT_RUNNING, "the sandbox has gone");
    if (rc == 0 && use.command)
        rc = environment_load(&context, row.id, use.environment, err);
    if (rc < 0)
        return rc;

    if (use.span)
        trace_span_add_text(use.span, "cordon.sandbox.name", row.name);
    return audit_use(&context, &row, use, err);
}

/* The spec's variables are then those in `environment`: its sandbox's, and after them its own. */
static int begin_command(struct service *service, const struct caller *caller,
                         const struct machine *machine, struct start *start,
                         struct document *environment, struct trace_span *span, struct error *err)
{
    struct machine_use use = { start->terminal.rows ? "terminal.start" : "command.start",
                               .command = start, environment, span };
    *span = command_span_begin(caller, start);
    int rc = begin_use(service, caller, machine, use, err);
    if (rc < 0)
        return rc;

    buf_add_span(&environment->text, start->environment);
    start->environment = buf_span(&environment->text);
    return environment->text.failed ? fail_memory(err) : 0;
}

int commands_start(struct service *service, const struct caller *caller,
                   const struct machine *machine, struct exec_spec spec, struct exec *out,
                   struct error *err)
{
    auto_document struct document environment = { 0 };
    struct trace_span span;
    int rc = begin_command(service, caller, machine, &spec.start, &environment, &span, err);
    if (rc == 0)
        rc = as_stopped_if_ended(machine, exec_start(machine, &spec, out, err));
    if (rc == 0)
        command_span_follow(&span, machine, out->id);
    else
        command_span_end(&span, rc, 0, 0);
    return rc;
}

int commands_run(struct service *service, const struct caller *caller,
                 const struct machine *machine, struct exec_spec spec,
                 const struct exec_input *input, const struct exec_handler *handler,
                 struct exec *out, struct error *err)
{
    auto_document struct document environment = { 0 };
    struct trace_span span;
    int rc = begin_command(service, caller, machine, &spec.start, &environment, &span, err);
    if (rc == 0)
        rc = as_stopped_if_ended(machine, exec_run(machine, &spec, input, handler, out, err));
    command_span_end(&span, rc, out->ending, out->value);
    return rc;
}

int commands_attach(const struct caller *caller, const struct machine *machine, uint32_t id,
                    bool follows, struct exec *out, struct error *err)
{
    int rc = check_role(caller, machine, MAY_READ, err);
    if (rc < 0)
        return rc;

    enum attach_mode mode = follows ? ATTACH_TO_END : ATTACH_SO_FAR;
    return as_stopped_if_ended(machine, exec_attach(machine, id, mode, out, err));
}

int commands_take_over(const struct caller *caller, const struct machine *machine, uint32_t id,
                       struct exec *out, struct error *err)
{
    int rc = check_role(caller, machine, MAY_WORK, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_attach(machine, id, ATTACH_AS_STARTER, out, err));
}

int commands_next(const struct machine *machine, struct exec *exec, struct exec_event *out,
                  struct error *err)
{
    return as_stopped_if_ended(machine, exec_next(exec, out, err));
}

int commands_describe(const struct caller *caller, const struct machine *machine,
                      const struct exec_query *query, struct error *err)
{
    int rc = check_role(caller, machine, MAY_READ, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_describe(machine, query, err));
}

int commands_ask(const struct caller *caller, const struct machine *machine,
                 const struct exec_query *query, struct exec *out, struct error *err)
{
    int rc = check_role(caller, machine, MAY_READ, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_query_send(machine, query, out, err));
}

int commands_take_answer(const struct machine *machine, struct exec *exec,
                         const struct exec_query *query, struct error *err)
{
    return as_stopped_if_ended(machine, exec_query_receive(exec, query, err));
}

int commands_signal(const struct caller *caller, const struct machine *machine, uint32_t id,
                    int signal_number, struct error *err)
{
    int rc = check_role(caller, machine, MAY_WORK, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_signal(machine, id, signal_number, err));
}

int commands_resize(const struct caller *caller, const struct machine *machine, uint32_t id,
                    struct terminal_size size, struct error *err)
{
    int rc = check_role(caller, machine, MAY_WORK, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_resize(machine, id, size, err));
}

int commands_feed(const struct caller *caller, const struct machine *machine,
                  const struct feed *feed, uint64_t *fed_bytes, struct error *err)
{
    int rc = check_role(caller, machine, MAY_WORK, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_feed(machine, feed, fed_bytes, err));
}

static const struct {
    enum task task;
    const char *audited_as;
} file_actions[] = {
    [FILE_READ] = { TASK_READ_FILE, "files.read" },
    [FILE_WRITE] = { TASK_WRITE_FILE, "files.write" },
    [FILE_UNPACK] = { TASK_WRITE_FILES, "files.write" },
    [FILE_MAKE_FOLDER] = { TASK_MAKE_FOLDER, "files.write" },
    [FILE_WRITE_BY_COMMAND] = { TASK_PROGRAM, "files.write" },
    [FILE_DESCRIBE] = { TASK_DESCRIBE_FILE, "files.read" },
    [FILE_LIST] = { TASK_LIST_FOLDER, "files.read" },
    [FILE_REMOVE] = { TASK_REMOVE, "files.remove" },
    [FILE_RENAME] = { TASK_RENAME, "files.rename" },
    [FILE_SEND_TREE] = { TASK_SEND_TREE, "files.read" },
    [FILE_RECEIVE_TREE] = { TASK_RECEIVE_TREE, "files.write" },
};

static int receive_tree(const struct machine *machine, const struct file_request *request,
                        struct error *err)
{
    auto_free char *name = tree_source_name(request->other);
    if (!name)
        return fail_memory(err);

    struct file_task task = { TASK_RECEIVE_TREE, request->path.data, name };
    return files_run_task(machine, task, &request->transfer, err);
}

static int transfer_files(const struct machine *machine, const struct file_request *request,
                          struct error *err)
{
    const struct transfer *transfer = &request->transfer;
    struct file_task task = { file_actions[request->action].task, request->path.data,
                              request->is_recursive ? "recursive" : request->other };
    switch (request->action) {
    case FILE_WRITE:
        return files_write(machine, task.path, request->mode, transfer, err);
    case FILE_WRITE_BY_COMMAND:
        return transfer_run(machine, request->command, transfer, err);
    case FILE_DESCRIBE:
    case FILE_LIST:
        return files_describe(machine, task, request->visit, transfer, err);
    case FILE_RECEIVE_TREE:
        return receive_tree(machine, request, err);
    default:
        return files_run_task(machine, task, transfer, err);
    }
}

/* An archive's names, which come back from the guest with a NUL after each. */
struct unpacking {
    const struct transfer *transfer;
    struct buf names;
};

static int read_archive(void *data, struct span *bytes)
{
    const struct transfer *transfer = ((struct unpacking *)data)->transfer;
    return transfer->input.read(transfer->data, bytes);
}

static int await_unpacking(void *data, int fd)
{
    const struct transfer *transfer = ((struct unpacking *)data)->transfer;
    return transfer->wait ? transfer->wait(transfer->data, fd) : 0;
}

static int take_names(void *data, struct span bytes, struct error *err)
{
    struct buf *names = &((struct unpacking *)data)->names;
    buf_add(names, bytes.data, MIN(bytes.len, MAX_AUDITED_NAMES_BYTES - names->len));
    return 0;
}

/* The host does not parse the archive, so its names are audited afterwards, even after a failure.
 */
static int unpack_and_audit(struct service *service, const struct caller *caller,
                            const struct machine *machine, const struct file_request *request,
                            struct error *err)
{
    struct unpacking unpacking = { &request->transfer };
    struct transfer transfer = request->transfer;
    transfer.input.read = transfer.input.read ? read_archive : NULL;
    transfer.wait = await_unpacking;
    transfer.write = take_names;
    transfer.data = &unpacking;
    int rc = files_unpack(machine, request->path, &transfer, err);
    auto_buf struct buf names = unpacking.names;
    if (!names.len)
        return rc;

    for (size_t i = 0; i < names.len; i++)
        if (names.data[i] == '\0')
            names.data[i] = '\n';
    struct machine_use use = { "files.unpack", text_trim_end(buf_span(&names)) };
    struct error trouble;
    int audited = begin_use(service, caller, machine, use, &trouble);
    return rc == 0 && audited < 0 ? fail(err, audited, "%s", trouble.message) : rc;
}

int commands_transfer(struct service *service, const struct caller *caller,
                      const struct machine *machine, const struct file_request *request,
                      struct error *err)
{
    auto_buf struct buf paths = { 0 };
    buf_add_span(&paths, utf8_cut(request->path, MAX_AUDITED_PATH_BYTES));
    if (request->action == FILE_RENAME)
        add_setting(&paths, "to", span_of(request->other));
    if (paths.failed)
        return fail_memory(err);

    struct machine_use use = { file_actions[request->action].audited_as, buf_span(&paths) };
    int rc = begin_use(service, caller, machine, use, err);
    if (rc < 0)
        return rc;

    if (request->action == FILE_UNPACK)
        rc = unpack_and_audit(service, caller, machine, request, err);
    else
        rc = transfer_files(machine, request, err);
    return as_stopped_if_ended(machine, rc);
}

int commands_watch(struct service *service, const struct caller *caller,
                   const struct machine *machine, const char *path, bool is_recursive,
                   struct exec *out, struct error *err)
{
    struct machine_use use = { "files.watch", utf8_cut(span_of(path), MAX_AUDITED_PATH_BYTES) };
    int rc = begin_use(service, caller, machine, use, err);
    if (rc < 0)
        return rc;

    struct file_task task = { TASK_WATCH_FOLDER, path, is_recursive ? "recursive" : NULL };
    return as_stopped_if_ended(machine, files_start_task(machine, task, out, err));
}

static int begin_operators_use(struct service *service, const struct caller *caller,
                               const struct machine *machine, struct machine_use use,
                               struct error *err)
{
    int rc = caller_check(caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;
    return begin_use(service, caller, machine, use, err);
}

int commands_copy(struct service *service, const struct caller *caller,
                  const struct machine *machine, const struct copy *copy, struct error *err)
{
    const char *path = copy->is_outward ? copy->source : copy->destination;
    struct machine_use use = { copy->is_outward ? "files.read" : "files.write",
                               utf8_cut(span_of(path), MAX_AUDITED_PATH_BYTES) };
    int rc = begin_operators_use(service, caller, machine, use, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, copy_run(machine, copy, err));
}

int commands_publish(struct service *service, const struct caller *caller,
                     const struct machine *machine, uint32_t *host_port, uint32_t guest_port,
                     struct error *err)
{
    int rc =
        begin_operators_use(service, caller, machine, (struct machine_use){ "port.publish" }, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, machine_publish(machine, host_port, guest_port, err));
}
