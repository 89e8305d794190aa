#include "service/sandboxes/commands.h"

#include "base/text.h"
#include "service/sandboxes/internal.h"

enum {
    MAX_AUDITED_BYTES = 200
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

/* What the audit log gets, and for a command the place for its sandbox's variables. */
struct machine_use {
    const char *action, *detail;
    struct document *environment;
};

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
    if (rc == 0 && use.environment)
        rc = environment_load(&context, row.id, use.environment, err);
    if (rc < 0)
        return rc;
    return sandbox_audit(&context, &row, use.action, use.detail, err);
}

/* The spec's variables are then those in `environment`: its sandbox's, and after them its own. */
static int begin_command(struct service *service, const struct caller *caller,
                         const struct machine *machine, struct start *start,
                         struct document *environment, struct error *err)
{
    char program[MAX_AUDITED_BYTES + 1];
    COPY_SPAN(program, utf8_cut(span_of(start->arguments.data), MAX_AUDITED_BYTES));
    const char *action = start->terminal.rows ? "terminal.start" : "command.start";
    struct machine_use use = { action, program, environment };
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
    int rc = begin_command(service, caller, machine, &spec.start, &environment, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_start(machine, &spec, out, err));
}

int commands_run(struct service *service, const struct caller *caller,
                 const struct machine *machine, struct exec_spec spec,
                 const struct exec_input *input, const struct exec_handler *handler,
                 struct exec *out, struct error *err)
{
    auto_document struct document environment = { 0 };
    int rc = begin_command(service, caller, machine, &spec.start, &environment, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_run(machine, &spec, input, handler, out, err));
}

int commands_attach(const struct caller *caller, const struct machine *machine, uint32_t id,
                    bool follows, struct exec *out, struct error *err)
{
    int rc = check_role(caller, machine, MAY_READ, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, exec_attach(machine, id, follows, out, err));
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

static int transfer_files(const struct machine *machine, const struct file_request *request,
                          struct error *err)
{
    const struct transfer *transfer = &request->transfer;
    const char *path = request->path.data;
    switch (request->action) {
    case FILE_READ:
        return files_read(machine, path, transfer, err);
    case FILE_WRITE:
        return files_write(machine, path, request->mode, transfer, err);
    case FILE_UNPACK:
        return files_unpack(machine, request->path, transfer, err);
    case FILE_MAKE_FOLDER:
        return files_make_folder(machine, path, request->makes_parents, transfer, err);
    default:
        return transfer_run(machine, request->command, transfer, err);
    }
}

int commands_transfer(struct service *service, const struct caller *caller,
                      const struct machine *machine, const struct file_request *request,
                      struct error *err)
{
    struct machine_use use = { request->action == FILE_READ ? "files.read" : "files.write" };
    int rc = begin_use(service, caller, machine, use, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, transfer_files(machine, request, err));
}

static int begin_operators_use(struct service *service, const struct caller *caller,
                               const struct machine *machine, const char *action, struct error *err)
{
    int rc = caller_check(caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;
    return begin_use(service, caller, machine, (struct machine_use){ action }, err);
}

int commands_copy(struct service *service, const struct caller *caller,
                  const struct machine *machine, const struct copy *copy, struct error *err)
{
    const char *action = copy->is_outward ? "files.read" : "files.write";
    int rc = begin_operators_use(service, caller, machine, action, err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, copy_run(machine, copy, err));
}

int commands_publish(struct service *service, const struct caller *caller,
                     const struct machine *machine, uint32_t *host_port, uint32_t guest_port,
                     struct error *err)
{
    int rc = begin_operators_use(service, caller, machine, "port.publish", err);
    if (rc < 0)
        return rc;
    return as_stopped_if_ended(machine, machine_publish(machine, host_port, guest_port, err));
}
