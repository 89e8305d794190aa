/* What the service adds to a command in a sandbox: its variables, and a line in the audit log. */
#include "base/text.h"
#include "service/sandboxes/internal.h"

enum {
    MAX_AUDITED_BYTES = 200
};

static int prepare(const struct context *context, const struct sandbox *sandbox,
                   const struct start *start, struct document *environment, struct error *err)
{
    int rc = environment_load(context, sandbox->row.id, environment, err);
    if (rc < 0)
        return rc;
    buf_add_span(&environment->text, start->environment);
    if (environment->text.failed)
        return fail_memory(err);

    char program[MAX_AUDITED_BYTES + 1];
    COPY_SPAN(program, utf8_cut(span_of(start->arguments.data), MAX_AUDITED_BYTES));
    const char *action = start->terminal.rows ? "terminal.start" : "command.start";
    return context_audit(context, action, sandbox->row.name, program, err);
}

int sandboxes_exec(struct service *service, const struct caller *caller,
                   const struct sandbox *sandbox, struct exec_spec spec, struct exec *out,
                   struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_document struct document environment = { 0 };
    rc = prepare(&context, sandbox, &spec.start, &environment, err);
    if (rc < 0)
        return rc;

    context_close(&context);
    spec.start.environment = buf_span(&environment.text);
    return exec_start(&sandbox->machine, &spec, out, err);
}

int sandboxes_note_use(struct service *service, const struct caller *caller,
                       const struct sandbox *sandbox, const char *action, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;
    return context_audit(&context, action, sandbox->row.name, NULL, err);
}
