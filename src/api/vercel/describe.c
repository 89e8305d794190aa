/* Sandboxes, sessions and snapshots, in Vercel's wire format. */
#include "api/vercel/images.h"
#include "api/vercel/vercel.h"
#include "base/json.h"
#include "base/time.h"

static void open_object(struct buf *out, const char *key)
{
    if (key)
        json_add_key(out, key);
    buf_add_char(out, '{');
}

static void add_time(struct buf *out, const char *key, uint64_t ms)
{
    if (ms)
        json_add_count_member(out, key, ms);
}

static void add_snapshot_id(struct buf *out, const char *key, const char *id)
{
    if (!id[0])
        return;
    json_add_key(out, key);
    buf_printf(out, "\"" SNAPSHOT_PREFIX "%s\"", id);
}

static const char *status_of(const struct session_row *session)
{
    if (session->started_ms)
        return session->stopped_ms ? "stopped" : "running";
    return session->stopped_ms ? "failed" : "pending";
}

/* What a sandbox and its session both have. */
static void add_state(struct buf *out, const struct session_row *session)
{
    json_add_text_member(out, "status", status_of(session));
    json_add_text_member(out, "region", REGION);
    json_add_text_member(out, "cwd", session->folder[0] ? session->folder : GUEST_WORKSPACE);
}

static uint64_t changed_ms(const struct session_row *session)
{
    return MAX(session->started_ms, session->stopped_ms) ?: session->created_ms;
}

static uint64_t duration_ms(const struct session_row *session)
{
    uint64_t end_ms = session->stopped_ms ?: wall_ms();
    return session->started_ms ? MAX(end_ms, session->started_ms) - session->started_ms : 0;
}

/* All zero for one that has been removed. */
static int read_usage(struct request *r, const char *sandbox, struct sandbox_usage *out)
{
    *out = (struct sandbox_usage){ 0 };
    int rc = sandboxes_read_usage(r->service, &r->caller, sandbox, out, &r->err);
    return rc == ERR_NOT_FOUND ? 0 : rc;
}

int describe_session(struct request *r, const struct session_row *session, const char *key,
                     struct buf *out)
{
    struct sandbox_usage read = { .now = { session->cpu_ms, 0, session->ingress_bytes,
                                           session->egress_bytes } };
    int rc = session_is_running(session) ? read_usage(r, session->sandbox, &read) : 0;
    if (rc < 0)
        return rc;

    struct usage usage = read.now;
    open_object(out, key);
    json_add_text_member(out, "id", session->id);
    json_add_text_member(out, "sourceSandboxName", session->sandbox_name);
    json_add_text_member(out, "runtime", session->image_name);
    json_add_count_member(out, "interactivePort", INTERACTIVE_PORT);
    add_state(out, session);
    json_add_count_member(out, "vcpus", session->vcpus);
    json_add_count_member(out, "memory", session->memory_bytes >> 20);
    json_add_count_member(out, "timeout", session->timeout_ms);
    add_time(out, "requestedAt", session->created_ms);
    add_time(out, "createdAt", session->created_ms);
    add_time(out, "updatedAt", changed_ms(session));
    add_time(out, "startedAt", session->started_ms);
    add_time(out, "stoppedAt", session->stopped_ms);
    json_add_span_member(out, "stopReason", span_of(session->stop_reason));
    json_add_span_member(out, "memoryLoss", span_of(session->memory_loss));
    json_add_flag_member(out, "filesMayBeLost", session->has_lost_writes);
    add_snapshot_id(out, "sourceSnapshotId", session->snapshot);
    json_add_count_member(out, "duration", duration_ms(session));
    json_add_count_member(out, "activeCpuDurationMs", usage.cpu_ms);
    open_object(out, "networkTransfer");
    json_add_count_member(out, "ingress", usage.ingress_bytes);
    json_add_count_member(out, "egress", usage.egress_bytes);
    buf_add_char(out, '}');
    if (key || session_is_running(session))
        rc = policy_describe(r, session->sandbox, out);
    buf_add_char(out, '}');
    return rc;
}

static int add_totals(struct request *r, const struct sandbox *sandbox, struct buf *out)
{
    struct sandbox_usage usage;
    int rc = read_usage(r, sandbox->row.id, &usage);
    struct usage past = usage.earlier;
    struct usage now = session_is_running(&sandbox->session) ? usage.now : (struct usage){ 0 };
    uint64_t past_ms = usage.earlier_duration_ms;
    json_add_count_member(out, "totalActiveCpuDurationMs", past.cpu_ms + now.cpu_ms);
    json_add_count_member(out, "totalIngressBytes", past.ingress_bytes + now.ingress_bytes);
    json_add_count_member(out, "totalEgressBytes", past.egress_bytes + now.egress_bytes);
    json_add_count_member(
        out, "totalDurationMs",
        past_ms + (session_is_running(&sandbox->session) ? duration_ms(&sandbox->session) : 0));
    json_add_count_member(out, "peakMemoryBytes",
                          MAX(sandbox->row.peak_memory_bytes, now.peak_memory_bytes));
    return rc;
}

static void add_mount(const struct volume_mount *mount, struct buf *out)
{
    json_add_text_member(out, "drive", mount->volume);
    json_add_text_member(out, "mode", mount->is_read_only ? "snapshot" : "read-write");
}

int describe_sandbox(struct request *r, const struct sandbox *sandbox, const char *key,
                     struct buf *out)
{
    const struct sandbox_row *row = &sandbox->row;
    open_object(out, key);
    json_add_text_member(out, "name", row->name);
    json_add_text_member(out, "currentSessionId", row->session);
    add_state(out, &sandbox->session);
    json_add_raw_member(out, "persistent", span_of(row->is_persistent ? "true" : "false"));
    json_add_text_member(out, "image", sandbox->row.image_name);
    if (image_is_runtime(row->image_name))
        json_add_text_member(out, "runtime", row->image_name);
    json_add_count_member(out, "vcpus", sandbox->row.vcpus);
    json_add_count_member(out, "memory", sandbox->row.memory_bytes >> 20);
    json_add_count_member(out, "timeout", sandbox->row.lifetime_ms);
    add_time(out, "createdAt", row->created_ms);
    add_time(out, "updatedAt", MAX(row->updated_ms, changed_ms(&sandbox->session)));
    add_time(out, "statusUpdatedAt", changed_ms(&sandbox->session));
    add_time(out, "expiresAt",
             session_is_running(&sandbox->session)
                 ? sandbox->session.started_ms + sandbox->session.timeout_ms
                 : 0);
    add_snapshot_id(out, "currentSnapshotId", row->snapshot);
    json_add_raw_member(out, "tags", span_of(row->tags[0] ? row->tags : "{}"));
    json_add_count_member(out, "snapshotExpiration", row->expiry_ms);
    if (row->keep_count) {
        open_object(out, "keepLastSnapshots");
        json_add_count_member(out, "count", row->keep_count);
        json_add_count_member(out, "expiration", row->kept_expiry_ms);
        json_add_raw_member(out, "deleteEvicted", span_of(row->evicts ? "true}" : "false}"));
    }
    int rc = add_totals(r, sandbox, out);
    if (rc == 0)
        rc = mounts_describe(r, row->id, "mounts", add_mount, out);
    if (rc == 0)
        rc = policy_describe(r, row->id, out);
    buf_add_char(out, '}');
    return rc;
}

static void describe_routes(const struct server *server, const struct sandbox *sandbox,
                            struct buf *out)
{
    struct span rest =
        span_of(session_is_running(&sandbox->session) ? sandbox->session.routes : "");
    json_add_raw_member(out, "routes", span_of("["));
    for (uint32_t guest_port, host_port; ports_next(&rest, &guest_port, &host_port);) {
        struct port_address address;
        if (!port_find_address(server, &sandbox->row, guest_port, host_port, &address))
            continue;
        json_add_separator(out);
        open_object(out, NULL);
        json_add_text_member(out, "url", address.url);
        json_add_text_member(out, "subdomain", address.subdomain);
        json_add_count_member(out, "port", guest_port);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
}

void describe_snapshot(const struct snapshot_row *snapshot, const char *status, const char *key,
                       struct buf *out)
{
    open_object(out, key);
    add_snapshot_id(out, "id", snapshot->id);
    json_add_text_member(out, "sourceSessionId", snapshot->session);
    json_add_text_member(out, "sourceSandboxId", snapshot->session);
    json_add_text_member(out, "region", REGION);
    json_add_text_member(out, "status", status);
    json_add_text_member(out, "creationMethod", snapshot->is_automatic ? "automatic" : "manual");
    json_add_count_member(out, "sizeBytes", snapshot->stored_bytes);
    add_time(out, "createdAt", snapshot->created_ms);
    add_time(out, "updatedAt", snapshot->created_ms);
    add_time(out, "expiresAt",
             snapshot->expires_ms < snapshot->created_ms + CENTURY_MS ? snapshot->expires_ms : 0);
    buf_add_char(out, '}');
}

/* The current snapshot, if it has the files with which this session ended. */
static int add_sessions_snapshot(struct request *r, const struct sandbox *sandbox, struct buf *out)
{
    char id[sizeof(SNAPSHOT_PREFIX) + ID_SIZE];
    snprintf(id, sizeof(id), SNAPSHOT_PREFIX "%s", sandbox->row.snapshot);
    struct snapshot_row snapshot;
    int rc = snapshots_get(r->service, &r->caller, id, &snapshot, &r->err);
    if (rc == 0 && strcmp(snapshot.session, sandbox->session.id) == 0)
        describe_snapshot(&snapshot, "created", "snapshot", out);
    return rc == ERR_NOT_FOUND ? 0 : rc;
}

const char *session_key(const struct request *r)
{
    return request_is_v1(r) ? "sandbox" : "session";
}

int reply_sandbox(struct request *r, const struct sandbox *sandbox, unsigned parts)
{
    auto_buf struct buf json = { 0 };
    open_object(&json, NULL);
    bool has_sandbox = parts & WITH_SANDBOX && !request_is_v1(r);
    int rc = has_sandbox ? describe_sandbox(r, sandbox, "sandbox", &json) : 0;
    if (rc == 0 && parts & WITH_SESSION)
        rc = describe_session(r, &sandbox->session, session_key(r), &json);
    if (rc == 0 && has_sandbox && parts & WITH_SNAPSHOT)
        rc = add_sessions_snapshot(r, sandbox, &json);
    if (parts & WITH_ROUTES)
        describe_routes(r->server, sandbox, &json);
    json_add_flag_member(&json, "resumed", parts & WAS_RESUMED);
    buf_add_char(&json, '}');
    return rc < 0 ? rc : reply_json(r, 200, &json);
}
