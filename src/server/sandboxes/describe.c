/* Sandboxes, sessions and snapshots, in Vercel's wire format. */
#include "base/json.h"
#include "base/time.h"
#include "server/sandboxes/settings.h"

#include <inttypes.h>
#include <stdio.h>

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

static bool is_running(const struct box_session *session)
{
    return session->started_ms && !session->stopped_ms;
}

/* What a sandbox and its session both have. */
static void add_state(struct buf *out, const struct box_session *session)
{
    json_add_text_member(out, "status",
                         session->started_ms   ? session->stopped_ms ? "stopped" : "running"
                         : session->stopped_ms ? "failed"
                                               : "pending");
    json_add_text_member(out, "region", REGION);
    json_add_text_member(out, "cwd", GUEST_WORKSPACE);
}

static uint64_t changed_ms(const struct box_session *session)
{
    return MAX(session->started_ms, session->stopped_ms) ?: session->created_ms;
}

static uint64_t duration_ms(const struct box_session *session)
{
    uint64_t end_ms = session->stopped_ms ?: wall_ms();
    return session->started_ms ? MAX(end_ms, session->started_ms) - session->started_ms : 0;
}

/* Zero if it has just stopped. */
static struct usage usage_now(const struct places *places, const char *box)
{
    auto_machine struct machine machine = NO_MACHINE;
    struct usage usage = { 0 };
    struct error ignored;
    if (sandbox_find_running(places, box, &machine, &ignored) == 0)
        machine_usage(&machine, &usage, &ignored);
    return usage;
}

int describe_session(struct request *r, const struct box_session *session, const char *key,
                     struct buf *out)
{
    struct usage usage =
        is_running(session)
            ? usage_now(r->places, session->box)
            : (struct usage){ session->cpu_ms, 0, session->ingress_bytes, session->egress_bytes };
    open_object(out, key);
    json_add_text_member(out, "id", session->id);
    json_add_text_member(out, "sourceSandboxName", session->box_name);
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
    json_add_flag_member(out, "filesMayBeLost", session->has_lost_writes);
    add_snapshot_id(out, "sourceSnapshotId", session->snapshot);
    json_add_count_member(out, "duration", duration_ms(session));
    json_add_count_member(out, "activeCpuDurationMs", usage.cpu_ms);
    open_object(out, "networkTransfer");
    json_add_count_member(out, "ingress", usage.ingress_bytes);
    json_add_count_member(out, "egress", usage.egress_bytes);
    buf_add_char(out, '}');
    int rc = key || is_running(session) ? policy_to_wire(r->places, session->box, out, &r->err) : 0;
    buf_add_char(out, '}');
    return rc;
}

static int add_totals(struct request *r, const struct sandbox *it, struct buf *out)
{
    struct usage past = { 0 },
                 now = is_running(&it->session) ? usage_now(r->places, it->box.id) : past;
    uint64_t past_ms = 0;
    int rc = sessions_total(r->places->store, it->box.id, &past, &past_ms, &r->err);
    json_add_count_member(out, "totalActiveCpuDurationMs", past.cpu_ms + now.cpu_ms);
    json_add_count_member(out, "totalIngressBytes", past.ingress_bytes + now.ingress_bytes);
    json_add_count_member(out, "totalEgressBytes", past.egress_bytes + now.egress_bytes);
    json_add_count_member(out, "totalDurationMs",
                          past_ms + (is_running(&it->session) ? duration_ms(&it->session) : 0));
    json_add_count_member(out, "peakMemoryBytes",
                          MAX(it->record.peak_memory_bytes, now.peak_memory_bytes));
    return rc;
}

int describe_sandbox(struct request *r, const struct sandbox *it, const char *key, struct buf *out)
{
    const struct box *box = &it->box;
    open_object(out, key);
    json_add_text_member(out, "name", box->name);
    json_add_text_member(out, "currentSessionId", box->session);
    add_state(out, &it->session);
    json_add_raw_member(out, "persistent", span_of(box->is_persistent ? "true" : "false"));
    json_add_text_member(out, "image", it->record.image_name);
    json_add_count_member(out, "vcpus", it->record.vcpus);
    json_add_count_member(out, "memory", it->record.memory_bytes >> 20);
    json_add_count_member(out, "timeout", it->record.lifetime_ms);
    add_time(out, "createdAt", box->created_ms);
    add_time(out, "updatedAt", MAX(box->updated_ms, changed_ms(&it->session)));
    add_time(out, "statusUpdatedAt", changed_ms(&it->session));
    add_time(out, "expiresAt",
             is_running(&it->session) ? it->session.started_ms + it->session.timeout_ms : 0);
    add_snapshot_id(out, "currentSnapshotId", box->snapshot);
    json_add_raw_member(out, "tags", span_of(box->tags[0] ? box->tags : "{}"));
    json_add_count_member(out, "snapshotExpiration", box->expiry_ms);
    if (box->keep_count) {
        open_object(out, "keepLastSnapshots");
        json_add_count_member(out, "count", box->keep_count);
        json_add_count_member(out, "expiration", box->kept_expiry_ms);
        json_add_raw_member(out, "deleteEvicted", span_of(box->evicts ? "true}" : "false}"));
    }
    int rc = add_totals(r, it, out) ?: policy_to_wire(r->places, box->id, out, &r->err);
    buf_add_char(out, '}');
    return rc;
}

void describe_routes(const struct sandbox *it, struct buf *out)
{
    const char *base = server.settings.ports_url;
    struct span rest = span_of(is_running(&it->session) ? it->session.routes : "");
    json_add_raw_member(out, "routes", span_of("["));
    for (uint32_t guest_port, host_port; ports_next(&rest, &guest_port, &host_port);) {
        char subdomain[64], url[URL_SIZE];
        snprintf(subdomain, sizeof(subdomain), "%u-%s", guest_port, it->box.route_key);
        if (base)
            snprintf(url, sizeof(url), "%.*s//%s.%s", (int)strcspn(base, "/"), base, subdomain,
                     strchr(base, '/') + 2);
        else if (host_port)
            snprintf(url, sizeof(url), "http://127.0.0.1:%u", host_port);
        else
            continue;
        json_add_separator(out);
        open_object(out, NULL);
        json_add_text_member(out, "url", url);
        json_add_text_member(out, "subdomain", subdomain);
        json_add_count_member(out, "port", guest_port);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
}

void describe_snapshot(const struct snapshot_record *snapshot, const char *status, const char *key,
                       struct buf *out)
{
    open_object(out, key);
    add_snapshot_id(out, "id", snapshot->id);
    json_add_text_member(out, "sourceSessionId", snapshot->session);
    json_add_text_member(out, "region", REGION);
    json_add_text_member(out, "status", status);
    json_add_text_member(out, "creationMethod", "manual");
    json_add_count_member(out, "sizeBytes", snapshot->stored_bytes);
    add_time(out, "createdAt", snapshot->created_ms);
    add_time(out, "updatedAt", snapshot->created_ms);
    add_time(out, "expiresAt",
             snapshot->expires_ms < snapshot->created_ms + CENTURY_MS ? snapshot->expires_ms : 0);
    buf_add_char(out, '}');
}

int reply_sandbox(struct request *r, const struct sandbox *it, unsigned parts)
{
    auto_buf struct buf json = { 0 };
    open_object(&json, NULL);
    int rc = parts & WITH_SANDBOX ? describe_sandbox(r, it, "sandbox", &json) : 0;
    if (rc == 0 && parts & WITH_SESSION)
        rc = describe_session(r, &it->session, "session", &json);
    if (parts & WITH_ROUTES)
        describe_routes(it, &json);
    json_add_flag_member(&json, "resumed", parts & WAS_RESUMED);
    buf_add_char(&json, '}');
    return rc ?: reply_json(r, 200, &json);
}

bool listing_admit_at(struct listing *listing, uint64_t time_ms, const char *id)
{
    char cursor[PARAMETER_SIZE];
    snprintf(cursor, sizeof(cursor), "%020" PRIu64 " %s", time_ms, id);
    return listing_admit(listing, span_of(cursor));
}
