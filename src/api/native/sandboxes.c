/* The routes that create a sandbox, or name one. */
#include "api/native/sandboxes.h"

#include "base/json.h"
#include "base/text.h"
#include "sandbox/vmm/host.h"

static int as_missing_sandbox(struct request *r, int rc)
{
    return rc == ERR_NOT_FOUND ? refuse(r, 404, "sandbox_not_found", "%s", r->err.message) : rc;
}

int find_sandbox(struct request *r, struct sandbox *out)
{
    int rc = sandboxes_get(r->service, &r->caller, BY_NAME(r->parameters[0]), out, &r->err);
    return as_missing_sandbox(r, rc);
}

/* In a header, since any request may be the one that wakes it. */
static void tell_of_memory_loss(struct request *r, const struct session_row *session)
{
    if (!session->memory_loss[0] || !session_is_running(session))
        return;
    buf_printf(&r->headers, "Cordon-Memory-Loss: %s ", session->id);
    text_add_visible(&r->headers, span_of(session->memory_loss), false);
    buf_add_str(&r->headers, "\r\n");
}

int connect_sandbox(struct request *r, struct sandbox *out)
{
    int rc = sandboxes_connect(r->service, &r->caller, BY_NAME(r->parameters[0]), out, &r->err);
    if (rc == 0)
        tell_of_memory_loss(r, &out->session);
    return as_missing_sandbox(r, rc);
}

bool listing_admit_own(const struct request *r, struct listing *listing, const char *tenant,
                       struct list_cursor cursor)
{
    if (caller_tenant(&r->caller))
        return listing_admit(listing, span_of(cursor.text));
    if (tenant[0])
        return false;
    listing->count++;
    json_add_separator(&listing->json);
    return true;
}

static const char *status_of(const struct sandbox *sandbox)
{
    if (session_is_running(&sandbox->session))
        return "running";
    return sandbox->row.is_paused ? "paused" : "stopped";
}

static void add_mount(const struct volume_mount *mount, struct buf *out)
{
    json_add_text_member(out, "name", mount->volume);
    json_add_raw_member(out, "readOnly", span_of(mount->is_read_only ? "true" : "false"));
}

static void add_ports(const struct request *r, const struct sandbox *sandbox, struct buf *out)
{
    bool has_routes = session_is_running(&sandbox->session) || sandbox->row.is_paused;
    struct span rest = span_of(sandbox->row.ports);
    json_add_raw_member(out, "ports", span_of("["));
    for (uint32_t guest_port, host_port; ports_next(&rest, &guest_port, &host_port);) {
        ports_find(has_routes ? sandbox->session.routes : "", guest_port, &host_port);
        struct port_address address;
        json_add_separator(out);
        buf_add_char(out, '{');
        json_add_count_member(out, "port", guest_port);
        if (port_find_address(r->server, &sandbox->row, guest_port, host_port, &address))
            json_add_text_member(out, "url", address.url);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
}

/* It leaves the object open. */
static int add_sandbox(struct request *r, const struct sandbox *sandbox, struct buf *out)
{
    const struct sandbox_row *row = &sandbox->row;
    const struct session_row *session = &sandbox->session;
    buf_add_char(out, '{');
    json_add_text_member(out, "name", row->name);
    json_add_text_member(out, "status", status_of(sandbox));
    json_add_text_member(out, "image", row->image_name);
    json_add_count_member(out, "cpus", row->vcpus);
    json_add_count_member(out, "memoryBytes", row->memory_bytes);
    json_add_count_member(out, "diskBytes", row->disk_bytes);
    json_add_count_member(out, "createdAtMs", row->created_ms);
    if (session_is_running(session))
        json_add_count_member(out, "expiresAtMs", session->started_ms + session->timeout_ms);
    json_add_span_member(out, "stopReason", span_of(session->stop_reason));
    json_add_span_member(out, "memoryLoss", span_of(session->memory_loss));
    add_ports(r, sandbox, out);
    return mounts_describe(r, row->id, "volumes", add_mount, out);
}

/* Why it is no security boundary, if it is none. Only the operator is told of the host. */
static int add_emulation(struct request *r, const struct sandbox *sandbox, struct buf *out)
{
    struct sandbox_usage usage;
    int rc = sandboxes_read_usage(r->service, &r->caller, sandbox->row.id, &usage, &r->err);
    if (rc < 0)
        return rc;

    struct error reason;
    bool lacks_kvm = host_uses_kvm(&reason) <= 0;
    if (!lacks_kvm || !caller_may(&r->caller, MAY_OPERATE))
        error_format(&reason, 0, "it was started without hardware virtualisation");
    if (usage.is_running ? usage.is_emulated : lacks_kvm)
        json_add_text_member(out, "emulation", reason.message);
    return 0;
}

static int reply_with_sandbox(struct request *r, unsigned status, const struct sandbox *sandbox)
{
    auto_buf struct buf json = { 0 };
    int rc = add_sandbox(r, sandbox, &json);
    if (rc < 0)
        return rc;

    rc = add_emulation(r, sandbox, &json);
    if (rc < 0)
        return rc;
    buf_add_char(&json, '}');
    tell_of_memory_loss(r, &sandbox->session);
    return reply_json(r, status, &json);
}

/* One with a name lasts, and by default pauses. Any other is only for its creator. */
static void choose_life(const struct request *r, struct native_settings *settings)
{
    struct sandbox_spec *spec = &settings->spec;
    if (!spec->pauses)
        settings->pauses = spec->name;
    spec->pauses = &settings->pauses;
    if (r->server->program) {
        spec->is_temporary = !spec->name;
        if (spec->is_temporary && !spec->idle_ms)
            spec->idle_ms = CENTURY_MS;
        return;
    }
    settings->is_persistent = spec->name;
    spec->is_persistent = &settings->is_persistent;
    spec->is_disposable = !spec->name;
}

static int reply_with_new(struct request *r, const struct sandbox *sandbox)
{
    if (sandbox->row.holder_pid)
        r->server->program->on_temporary(sandbox->row.name);
    return reply_with_sandbox(r, 201, sandbox);
}

int create_sandbox(struct request *r)
{
    auto_native_settings struct native_settings settings = { 0 };
    int rc = native_settings_read(r, "name image snapshot cpus memoryBytes diskBytes", &settings);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    choose_life(r, &settings);
    rc = sandboxes_create(r->service, &r->caller, &settings.spec, &sandbox, &r->err);
    if (rc < 0)
        return rc;
    return reply_with_new(r, &sandbox);
}

/* The service leaves out the ports of the operator's forks, and copies any idle time. */
static int inherit_settings(struct request *r, const struct sandbox_row *parent,
                            struct native_settings *settings)
{
    struct sandbox_spec *spec = &settings->spec;
    if (parent->holder_pid && parent->idle_ms == CENTURY_MS && !spec->idle_ms)
        spec->idle_ms = DEFAULT_IDLE_MS;
    if (spec->ports)
        return 0;

    struct span rest = span_of(parent->ports);
    for (uint32_t guest_port, host_port; ports_next(&rest, &guest_port, &host_port);)
        buf_add(&settings->ports, &(uint16_t){ (uint16_t)guest_port }, sizeof(uint16_t));
    spec->ports = &settings->ports;
    return settings->ports.failed ? fail_memory(&r->err) : 0;
}

int copy_sandbox(struct request *r)
{
    auto_sandbox struct sandbox parent = NO_SANDBOX;
    int rc = find_sandbox(r, &parent);
    if (rc < 0)
        return rc;

    auto_native_settings struct native_settings settings = { 0 };
    rc = native_settings_read(r, "name filesOnly", &settings);
    if (rc < 0)
        return rc;

    choose_life(r, &settings);
    rc = inherit_settings(r, &parent.row, &settings);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    settings.spec.is_live = !settings.is_files_only;
    settings.spec.copies_disk = true;
    rc =
        sandboxes_fork(r->service, &r->caller, r->parameters[0], &settings.spec, &sandbox, &r->err);
    if (rc < 0)
        return rc;
    return reply_with_new(r, &sandbox);
}

int list_sandboxes(struct request *r)
{
    auto_listing struct listing listing = { 0 };
    struct sandbox_query query = { 0 };
    int rc = query_refuse_others(r, "limit cursor");
    if (rc < 0)
        return rc;

    rc = listing_begin(r, "sandboxes", &listing, &query.page);
    if (rc < 0)
        return rc;

    auto_buf struct buf sandboxes = { 0 };
    query.page.is_ascending = true;
    rc = sandboxes_list(r->service, &r->caller, &query, &sandboxes, &r->err);
    buf_each(&sandboxes, const struct sandbox, sandbox) {
        const struct sandbox_row *row = &sandbox->row;
        struct list_cursor cursor = cursor_of_time(row->created_ms, row->id);
        if (rc < 0 || !listing_admit_own(r, &listing, row->tenant, cursor))
            continue;
        rc = add_sandbox(r, sandbox, &listing.json);
        buf_add_char(&listing.json, '}');
    }
    if (rc < 0)
        return rc;
    return reply_listing(r, &listing);
}

int show_sandbox(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;
    return reply_with_sandbox(r, 200, &sandbox);
}

static int wake_if_paused(struct request *r, const struct sandbox_row *row)
{
    auto_sandbox struct sandbox woken = NO_SANDBOX;
    return row->is_paused ? connect_sandbox(r, &woken) : 0;
}

int update_sandbox(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    auto_native_settings struct native_settings settings = { 0 };
    rc = native_settings_read(r, "", &settings);
    /* A new port gets its address only from a machine. */
    if (rc == 0 && settings.spec.ports)
        rc = wake_if_paused(r, &sandbox.row);
    if (rc < 0)
        return rc;

    rc = sandboxes_update(r->service, &r->caller, r->parameters[0], &settings.spec, &sandbox,
                          &r->err);
    if (rc < 0)
        return rc;
    return reply_with_sandbox(r, 200, &sandbox);
}

int remove_sandbox(struct request *r)
{
    struct removal_spec spec = { .keeps_snapshots = true };
    int rc = sandboxes_remove(r->service, &r->caller, r->parameters[0], spec, &r->err);
    if (rc < 0)
        return as_missing_sandbox(r, rc);
    return reply_empty(r);
}

int pause_sandbox(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = sandboxes_pause(r->service, &r->caller, BY_NAME(r->parameters[0]), &sandbox, &r->err);
    if (rc < 0)
        return as_missing_sandbox(r, rc);
    return reply_with_sandbox(r, 200, &sandbox);
}

int resume_sandbox(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    rc = sandboxes_start(r->service, &r->caller, r->parameters[0], &sandbox, &r->err);
    if (rc < 0)
        return rc;
    return reply_with_sandbox(r, 200, &sandbox);
}

int stop_sandbox(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    /* An approver cannot remove a sandbox, and must still be able to halt one. */
    if (sandbox.row.is_disposable && caller_may(&r->caller, MAY_WORK))
        return fail(&r->err, ERR_INVALID,
                    "this sandbox was given no name, so a stop would remove it with its files: "
                    "pause() keeps them, and close() or destroy() removes it");

    rc = sandboxes_stop(r->service, &r->caller, BY_NAME(r->parameters[0]), &sandbox, &r->err);
    if (rc < 0)
        return as_missing_sandbox(r, rc);
    return show_sandbox(r);
}

int extend_sandbox(struct request *r)
{
    static const struct member members[] = {
        { "durationMs", member_read_number, .min = 1, .max = CENTURY_MS, .is_required = true },
        { 0 },
    };
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    uint64_t more_ms = 0;
    rc = request_read_members(r, SMALL_BODY_BYTES, members, &more_ms);
    if (rc == 0)
        rc = wake_if_paused(r, &sandbox.row);
    if (rc < 0)
        return rc;

    rc = sandboxes_extend(r->service, &r->caller, BY_NAME(r->parameters[0]), more_ms, &sandbox,
                          &r->err);
    if (rc < 0)
        return rc;
    return reply_with_sandbox(r, 200, &sandbox);
}
