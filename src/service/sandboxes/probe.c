#include "service/sandboxes/probe.h"

#include "sandbox/vmm/host.h"

enum {
    KEPT_BYTES = 1024
};

static int keep_start(void *data, const struct exec_event *event, struct error *err)
{
    struct buf *out = data;
    if (event->type == EXEC_STDOUT)
        buf_add(out, event->bytes.data, MIN(event->bytes.len, KEPT_BYTES - out->len));
    return out->failed ? fail_memory(err) : 0;
}

int probe_run(const struct caller *caller, const struct temporary_machine *machine,
              const char *user, const char *script, struct buf *out, struct error *err)
{
    auto_buf struct buf words = { 0 };
    strings_add(&words, "sh");
    strings_add(&words, "-c");
    strings_add(&words, script);
    if (words.failed)
        return fail_memory(err);

    auto_exec struct exec exec = NO_EXEC;
    struct exec_spec spec = { { .user = span_of(user), .arguments = buf_span(&words) },
                              host_patience_ms() };
    struct exec_handler handler = { keep_start, .data = out };
    int rc = commands_run(machine->service, caller, &machine->machine, spec,
                          &(struct exec_input){ 0 }, &handler, &exec, err);
    if (rc < 0)
        return rc;
    if (exec.ending != ENDING_EXITED)
        return fail(err, ERR_GUEST_FAILED, "the guest did not finish \"%.40s\"", script);
    return exec.value;
}
