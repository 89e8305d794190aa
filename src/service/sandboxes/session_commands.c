#include "service/sandboxes/session_commands.h"

#include "blobs/command_logs.h"
#include "sandbox/saved_commands.h"
#include "service/sandboxes/internal.h"

/* It is renamed in the clean-up after the stop, so its earlier name is tried first. */
static int open_saved(const struct context *context, const struct sandbox *sandbox)
{
    const struct sandbox_row *row = &sandbox->row;
    const struct session_row *session = &sandbox->session;
    if (!session->stopped_ms)
        return -ENOENT;

    bool awaits_clean_up = row->is_active && strcmp(row->session, session->id) == 0;
    int fd = awaits_clean_up ? command_log_open_new(context->paths, row->disk) : -ENOENT;
    if (fd != -ENOENT)
        return fd;

    struct command_log_name name = { session->tenant, session->sandbox, session->id };
    return command_log_open(context->paths, name);
}

int session_commands_open(struct service *service, const struct caller *caller, const char *session,
                          struct session_commands *out, struct error *err)
{
    int rc = sandboxes_connect(service, caller, BY_SESSION(session), &out->sandbox, err);
    if (rc != ERR_NOT_RUNNING)
        return rc;

    auto_context struct context context = { 0 };
    rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    /* Under the lock, which waits for a stop that is under way. */
    auto_close int lock_fd = sandbox_lock(&context, BY_SESSION(session), &out->sandbox, err);
    if (lock_fd < 0)
        return lock_fd;

    int fd = open_saved(&context, &out->sandbox);
    if (fd == -ENOENT)
        return fail(err, ERR_NOT_RUNNING, "the session has stopped, and has kept no commands");
    if (fd < 0)
        return fail_errno(err, fd, "cannot open the session's commands");
    out->saved_fd = fd;
    return 0;
}

void session_commands_close(struct session_commands *commands)
{
    sandbox_release(&commands->sandbox);
    close_fd(&commands->saved_fd);
}

int session_commands_describe(const struct caller *caller, const struct session_commands *commands,
                              const struct exec_query *query, struct error *err)
{
    if (commands->saved_fd >= 0)
        return saved_commands_describe(commands->saved_fd, query, err);
    return commands_describe(caller, &commands->sandbox.machine, query, err);
}

int session_commands_attach(const struct caller *caller, const struct session_commands *commands,
                            uint32_t id, struct exec *out, struct error *err)
{
    if (commands->saved_fd >= 0)
        return saved_commands_attach(commands->saved_fd, id, out, err);

    /* A command that is silent gives no first event to show that it exists. */
    const struct machine *machine = &commands->sandbox.machine;
    int rc = commands_describe(caller, machine, &(struct exec_query){ id }, err);
    if (rc < 0)
        return rc;
    return commands_attach(caller, machine, id, true, out, err);
}
