/* From what a caller names to what it may touch, and the calls that only read. */
#include "sandbox/network_log.h"
#include "service/sandboxes/internal.h"

void sandbox_release(struct sandbox *sandbox)
{
    machine_end(&sandbox->machine);
}

int as_internal_error(int rc)
{
    return error_is_public(rc) && rc != ERR_TOO_LARGE ? ERR_INTERNAL : rc;
}

int as_stopped_if_ended(const struct machine *machine, int rc)
{
    return machine_has_ended(machine, rc) ? ERR_NOT_RUNNING : rc;
}

int sandbox_audit(const struct context *context, const struct sandbox_row *row, const char *action,
                  const char *detail, struct error *err)
{
    int rc = context_audit(context, row->tenant, action, row->name, detail, err);
    if (rc == 0 || !caller_may(context->caller, MAY_OPERATE))
        return rc;

    /* On a full disk, the operator must still be able to rescue its files and to stop it. */
    error_format(err, 0, "this is missing from the audit log of %s: %s", row->tenant, err->message);
    context_notify(context, err->message);
    return 0;
}

int sandbox_save(const struct context *context, struct sandbox_row *row, struct error *err)
{
    /* Its supervisor takes no lock, and may have paused it since the row was read. */
    row->is_paused = sandbox_is_paused(context, row);
    return sandbox_row_update(context->store, row, context->service->owner, err);
}

static int load_latest_session(const struct context *context, struct sandbox *sandbox,
                               struct error *err)
{
    const struct sandbox_row *row = &sandbox->row;
    if (row->session[0])
        return session_row_find(context->store, row->tenant, row->session, &sandbox->session, err);
    sandbox->session = (struct session_row){ 0 };
    return 0;
}

int sandbox_load(const struct context *context, const char *id, struct sandbox *out,
                 struct error *err)
{
    char own_id[NAME_SIZE];
    COPY_TEXT(own_id, id);
    int rc = sandbox_row_find(context->store, own_id, &out->row, err);
    if (rc < 0)
        return rc;
    return load_latest_session(context, out, err);
}

static int find_row(const struct context *context, const char *name, struct sandbox_row *out,
                    struct error *err)
{
    const char *tenant = caller_tenant(context->caller);
    if (tenant)
        return sandbox_row_find_by_name(context->store, tenant, name, out, err);
    return sandbox_row_find(context->store, name, out, err);
}

static int read_ref(const struct context *context, struct sandbox_ref ref, struct sandbox *out,
                    struct error *err)
{
    if (ref.name) {
        int rc = find_row(context, ref.name, &out->row, err);
        return rc < 0 ? rc : load_latest_session(context, out, err);
    }

    const char *tenant = context->caller->tenant.name;
    int rc = session_row_find(context->store, tenant, ref.session, &out->session, err);
    if (rc < 0)
        return rc;
    out->row = (struct sandbox_row){ 0 };
    rc = sandbox_row_find(context->store, out->session.sandbox, &out->row, err);
    return rc == ERR_NOT_FOUND ? 0 : rc;
}

static const char *id_of(const struct sandbox *sandbox, struct sandbox_ref ref)
{
    return ref.name ? sandbox->row.id : sandbox->session.sandbox;
}

/* For one that has just been read. Returns its lock, having read it again under that. */
static int lock_and_read(const struct context *context, struct sandbox_ref ref, struct sandbox *out,
                         struct error *err)
{
    for (;;) {
        char id[NAME_SIZE];
        COPY_TEXT(id, id_of(out, ref));
        auto_close int lock_fd = context_lock(context, id, err);
        if (lock_fd < 0)
            return lock_fd;

        int rc = read_ref(context, ref, out, err);
        if (rc < 0)
            return rc;
        /* Meanwhile another sandbox may have taken its name. */
        if (strcmp(id, id_of(out, ref)) != 0)
            continue;
        if (ref.name && !sandbox_is_created(&out->row))
            return fail(err, ERR_NOT_FOUND, "there is no sandbox \"%s\"", out->row.name);
        return take_fd(&lock_fd);
    }
}

int sandbox_lock(const struct context *context, struct sandbox_ref ref, struct sandbox *out,
                 struct error *err)
{
    int rc = read_ref(context, ref, out, err);
    return rc < 0 ? rc : lock_and_read(context, ref, out, err);
}

int sandbox_find(const struct context *context, struct sandbox_ref ref, struct sandbox *out,
                 struct error *err)
{
    int rc = read_ref(context, ref, out, err);
    if (rc < 0)
        return rc;

    /* One that is being created or started is waited for, so that a second creator finds it. */
    bool is_ready = ref.name ? sandbox_is_created(&out->row) : out->session.started_ms;
    auto_close int lock_fd = is_ready ? -1 : lock_and_read(context, ref, out, err);
    return is_ready ? 0 : MIN(lock_fd, 0);
}

int sandbox_find_id(const struct context *context, const char *name, char id[NAME_SIZE],
                    struct error *err)
{
    struct sandbox_row row = { 0 };
    int rc = name ? find_row(context, name, &row, err) : 0;
    memcpy(id, row.id, NAME_SIZE);
    return rc;
}

int sandbox_find_machine(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    const struct sandbox_row *row = &sandbox->row;
    const struct session_row *session = &sandbox->session;
    machine_end(&sandbox->machine);
    if (!row->disk[0] || session->stopped_ms || strcmp(row->session, session->id) != 0)
        return fail(err, ERR_NOT_RUNNING, "the sandbox is not running");
    return machine_find(context->paths, row->disk, &sandbox->machine, err);
}

int sandboxes_get(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                  struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    return sandbox_find(&context, ref, out, err);
}

static int wake(const struct context *context, struct sandbox_ref ref, struct sandbox *out,
                struct error *err)
{
    auto_close int lock_fd = lock_and_read(context, ref, out, err);
    return lock_fd < 0 ? lock_fd : sandbox_wake_if_paused(context, out, err);
}

int sandboxes_connect(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                      struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    rc = sandbox_find(&context, ref, out, err);
    if (rc < 0)
        return rc;

    rc = sandbox_find_machine(&context, out, err);
    bool is_paused = rc == ERR_NOT_RUNNING && sandbox_is_paused(&context, &out->row);
    if (is_paused && ref.name && caller_may(caller, MAY_WORK))
        return wake(&context, ref, out, err);
    if (is_paused)
        return fail(err, rc, "sandbox %s is paused", out->row.name);
    if (machine_has_ended(&out->machine, rc))
        return fail(err, ERR_NOT_RUNNING,
                    "sandbox %s is stopped, and its commands went with it: resume starts it again",
                    out->row.name);
    return rc;
}

int sandboxes_list(struct service *service, const struct caller *caller,
                   const struct sandbox_query *query, struct buf *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    auto_transaction struct transaction moment = store_begin_reading(context.store);
    auto_buf struct buf rows = { 0 };
    if (caller_tenant(caller))
        rc = sandbox_rows_list(context.store, caller->tenant.name, query, &rows, err);
    else
        rc = sandbox_rows_list_all(context.store, &rows, err);
    if (rc < 0)
        return rc;

    buf_each(&rows, const struct sandbox_row, row) {
        struct sandbox sandbox = { *row, .machine = NO_MACHINE };
        rc = load_latest_session(&context, &sandbox, err);
        if (rc < 0)
            return rc;
        buf_add(out, &sandbox, sizeof(sandbox));
    }
    return out->failed ? fail_memory(err) : 0;
}

int sandboxes_list_sessions(struct service *service, const struct caller *caller, const char *name,
                            struct page page, struct buf *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    char id[NAME_SIZE];
    rc = sandbox_find_id(&context, name, id, err);
    if (rc < 0)
        return rc;
    return session_rows_list(context.store, caller->tenant.name, name ? id : NULL, page, out, err);
}

int sandbox_find_by_id(const struct context *context, const char *id, struct sandbox_row *out,
                       struct error *err)
{
    const char *tenant = caller_tenant(context->caller);
    int rc = sandbox_row_find(context->store, id, out, err);
    if (rc == 0 && tenant && strcmp(out->tenant, tenant) != 0)
        return fail(err, ERR_NOT_FOUND, "there is no sandbox \"%.200s\"", id);
    return rc;
}

int sandboxes_read_usage(struct service *service, const struct caller *caller, const char *id,
                         struct sandbox_usage *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    struct sandbox_row row;
    rc = sandbox_find_by_id(&context, id, &row, err);
    if (rc < 0)
        return rc;

    auto_machine struct machine machine = NO_MACHINE;
    struct error ignored;
    *out = (struct sandbox_usage){ 0 };
    bool was_alive = row.disk[0] && machine_is_alive(context.paths, row.disk);
    out->is_running = row.disk[0] &&
                      machine_find(context.paths, row.disk, &machine, &ignored) == 0 &&
                      machine_usage(&machine, &out->now, &ignored) == 0;
    out->is_emulated = machine.is_emulated;
    out->is_stopping = !out->is_running && was_alive;
    return session_rows_total(context.store, id, &out->earlier, &out->earlier_duration_ms, err);
}

int sandboxes_read_policy(struct service *service, const struct caller *caller, const char *id,
                          struct document *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    struct sandbox_row row;
    rc = sandbox_find_by_id(&context, id, &row, err);
    if (rc < 0)
        return rc;
    return policy_load(&context, id, false, out, err);
}

struct log_reader {
    void (*visit)(const json_t *entry, void *data);
    void *data;
};

static void visit_redacted(const json_t *entry, void *data)
{
    const struct log_reader *reader = data;
    json_auto_t *copy = json_deep_copy(entry);
    json_object_del(copy, log_keys[LOG_ADDRESS]);
    json_object_del(copy, log_keys[LOG_HINT]);
    if (span_is(span_of(json_string_value(json_object_get(copy, log_keys[LOG_KIND]))), "gateway"))
        json_object_set_new(copy, log_keys[LOG_REASON],
                            json_string("the gateway failed: the operator's log says why"));
    reader->visit(copy, reader->data);
}

int sandboxes_read_network_log(struct service *service, const struct caller *caller,
                               const char *name, struct log_query query,
                               void (*visit)(const json_t *entry, void *data), void *data,
                               struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    char id[NAME_SIZE];
    rc = sandbox_find_id(&context, name, id, err);
    if (rc < 0)
        return rc;

    int logs_fd = context.paths->logs_fd;
    struct log_name log = network_log_name(id, "");
    struct log_reader reader = { visit, data };
    if (caller_may(caller, MAY_OPERATE))
        return network_log_read(logs_fd, &log, query, visit, data, err);
    return network_log_read(logs_fd, &log, query, visit_redacted, &reader, err);
}
