/* A sandbox's settings: their defaults, their limits, and changing them. */
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "service/sandboxes/internal.h"
#include "service/sandboxes/mounts.h"

#include <inttypes.h>

#define MIB (UINT64_C(1) << 20)
#define MINUTE_MS UINT64_C(60000)
#define DAY_MS (1440 * MINUTE_MS)

enum {
    MAX_TAGS = 16,
    OPERATOR_KEEP_COUNT = 10
};

struct sandbox_row sandbox_defaults(const struct caller *caller)
{
    struct sandbox_row row = { .vcpus = DEFAULT_VCPUS,
                               .memory_bytes = DEFAULT_MEMORY_BYTES,
                               .disk_bytes = DEFAULT_DISK_BYTES,
                               .expiry_ms = 30 * DAY_MS,
                               .is_persistent = true };
    if (caller_has_quotas(caller)) {
        row.lifetime_ms = MIN(5 * MINUTE_MS, caller->tenant.max_lifetime_ms);
        return row;
    }
    row.lifetime_ms = DAY_MS;
    row.idle_ms = DEFAULT_IDLE_MS;
    row.keep_count = OPERATOR_KEEP_COUNT;
    row.kept_expiry_ms = row.expiry_ms;
    row.evicts = true;
    return row;
}

static int assign_tenants_ids(struct sandbox_row *row, const char *name, struct error *err)
{
    int rc = name ? long_name_check(name, err) : 0;
    if (rc < 0)
        return rc;

    char key[OBJECT_ID_SIZE];
    rc = object_id_new("key", key, err);
    if (rc < 0)
        return rc;
    COPY_TEXT(row->route_key, strchr(key, '_') + 1);
    return object_id_new("sbx", row->id, err);
}

static int assign_operators_ids(struct sandbox_row *row, const char *name, struct error *err)
{
    COPY_TEXT(row->id, name);
    row->route_key[0] = row->ports[0] = row->tags[0] = '\0';
    row->is_persistent = true;
    return name_check(name, err);
}

int sandbox_assign_ids(struct sandbox_row *row, const char *tenant, const char *name,
                       struct error *err)
{
    int rc = tenant ? assign_tenants_ids(row, name, err) : assign_operators_ids(row, name, err);
    if (rc < 0)
        return rc;

    COPY_TEXT(row->tenant, tenant ?: "");
    COPY_TEXT(row->name, name ?: row->id);
    row->disk[0] = row->session[0] = row->snapshot[0] = row->stop_reason[0] = '\0';
    row->epoch = row->stored_bytes = row->cpu_ms = row->peak_memory_bytes = 0;
    row->needs_restore = row->has_lost_writes = row->is_disposable = row->is_paused = false;
    row->holder_pid = 0;
    row->created_ms = row->updated_ms = wall_ms();
    return 0;
}

static int check_against_quotas(const struct sandbox_spec *spec, const struct sandbox_row *row,
                                const struct tenant *tenant, struct error *err)
{
    if (spec->lifetime_ms > tenant->max_lifetime_ms)
        return fail(err, ERR_INVALID, "timeout can be at most %" PRIu64 " ms here",
                    tenant->max_lifetime_ms);
    if (!spec->vcpus && !spec->memory_bytes)
        return 0;
    if (row->memory_bytes > tenant->max_memory_bytes)
        return fail(err, ERR_INVALID,
                    "vcpus %" PRIu64 " with %" PRIu64
                    " MiB is more memory than the tenant's %" PRIu64 " MiB",
                    row->vcpus, row->memory_bytes / MIB, tenant->max_memory_bytes / MIB);
    /* Or a small one could claim every core, and no quota would count that. */
    if (row->vcpus > 1 && row->memory_bytes < row->vcpus * DEFAULT_MEMORY_BYTES)
        return fail(err, ERR_INVALID, "a sandbox must have %" PRIu64 " MiB of memory for each vCPU",
                    DEFAULT_MEMORY_BYTES / MIB);
    return 0;
}

static int set_size_and_times(const struct caller *caller, const struct sandbox_spec *spec,
                              struct sandbox_row *row, struct error *err)
{
    row->vcpus = spec->vcpus ?: row->vcpus;
    row->memory_bytes = spec->memory_bytes ?: row->memory_bytes;
    row->disk_bytes = spec->disk_bytes ?: row->disk_bytes;
    row->lifetime_ms = spec->lifetime_ms ?: row->lifetime_ms;
    row->idle_ms = spec->idle_ms ?: row->idle_ms;
    row->max_age_ms = spec->max_age_ms ?: row->max_age_ms;

    int rc = caller_has_quotas(caller) ? check_against_quotas(spec, row, &caller->tenant, err) : 0;
    if (rc < 0 || !(spec->vcpus || spec->memory_bytes || spec->disk_bytes))
        return rc;
    return machine_check_size(row->vcpus, row->memory_bytes, row->disk_bytes, err);
}

static void set_retention(const struct sandbox_spec *spec, struct sandbox_row *row)
{
    const struct snapshot_retention *retention = spec->retention;
    if (spec->snapshot_expiry_ms)
        row->expiry_ms = *spec->snapshot_expiry_ms;
    if (!retention)
        return;
    row->keep_count = retention->count;
    row->kept_expiry_ms = retention->expiry_ms ? *retention->expiry_ms : row->expiry_ms;
    row->evicts = retention->evicts;
}

uint64_t sandbox_keep_count(const struct sandbox_row *row)
{
    return row->keep_count && row->evicts ? row->keep_count : INT32_MAX;
}

uint64_t sandbox_snapshot_ttl_ms(const struct sandbox_row *row)
{
    uint64_t expiry_ms = row->keep_count ? row->kept_expiry_ms : row->expiry_ms;
    return expiry_ms ?: CENTURY_MS;
}

static int set_ports(const struct buf *ports, struct sandbox_row *row, struct error *err)
{
    if (buf_count(ports, uint16_t) > MAX_SANDBOX_PORTS)
        return fail(err, ERR_INVALID, "ports has more than %d", MAX_SANDBOX_PORTS);
    row->ports[0] = '\0';
    buf_each(ports, const uint16_t, port)
        if (!ports_find(row->ports, *port, &(uint32_t){ 0 }))
            snprintf(strchr(row->ports, '\0'), sizeof("65535 "), "%u ", *port);
    return 0;
}

static int set_tags(const struct buf *tags, struct sandbox_row *row, struct error *err)
{
    auto_buf struct buf json = { 0 };
    struct span rest = buf_span(tags);
    for (size_t count = 0; rest.len; count++) {
        const char *key = strings_next(&rest);
        if (count == MAX_TAGS || !key[0] || strchr(key, ':'))
            return fail(err, ERR_INVALID, "tags has up to %d keys, each of text without a colon",
                        MAX_TAGS);
        buf_add_char(&json, count ? ',' : '{');
        json_add_string(&json, span_of(key));
        buf_add_char(&json, ':');
        json_add_string(&json, span_of(strings_next(&rest)));
    }
    buf_add_str(&json, json.len ? "}" : "");
    if (json.failed || json.len >= sizeof(row->tags))
        return fail(err, ERR_INVALID, "tags exceeds %zu bytes", sizeof(row->tags) - 1);
    COPY_SPAN(row->tags, buf_span(&json));
    return 0;
}

int sandbox_apply_spec(const struct context *context, const struct sandbox_spec *spec,
                       struct sandbox_row *row, struct error *err)
{
    if (spec->vmm)
        COPY_TEXT(row->vmm, spec->vmm);
    if (spec->is_persistent)
        row->is_persistent = *spec->is_persistent;
    if (spec->pauses)
        row->pauses = *spec->pauses;
    row->is_disposable = (row->is_disposable || spec->is_disposable) && !row->is_persistent;
    set_retention(spec, row);
    if (spec->environment && spec->environment->len > MAX_ENVIRONMENT_BYTES)
        return fail(err, ERR_INVALID, "the variables exceed %d bytes", MAX_ENVIRONMENT_BYTES);

    int rc = set_size_and_times(context->caller, spec, row, err);
    if (rc == 0 && spec->ports)
        rc = set_ports(spec->ports, row, err);
    if (rc == 0 && spec->tags)
        rc = set_tags(spec->tags, row, err);
    if (rc == 0 && spec->mounts)
        rc = mounts_check(context, row, spec->mounts, err);
    return rc;
}

/* The spec, on a copy of its row, so that a refusal changes nothing. */
static int plan_update(const struct context *context, const struct sandbox_spec *spec,
                       struct sandbox_row *row, struct error *err)
{
    int rc = sandbox_apply_spec(context, spec, row, err);
    if (rc == 0 && spec->policy)
        rc = policy_check(context, spec->policy, err);
    if (rc < 0 || !spec->snapshot)
        return rc;

    struct snapshot_row snapshot;
    rc = snapshot_find_origin(context, spec->snapshot, row, &snapshot, err);
    if (rc < 0)
        return rc;
    COPY_TEXT(row->snapshot, snapshot.id);
    row->needs_restore = true;
    return 0;
}

static int store_update(const struct context *context, struct sandbox *sandbox,
                        const struct sandbox_spec *spec, bool is_running, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    sandbox->row.updated_ms = wall_ms();
    rc = sandbox_save_with_secrets(context, &sandbox->row, NULL, spec->environment, err);
    if (rc == 0 && spec->mounts)
        rc = mount_rows_replace(context->store, sandbox->row.id, spec->mounts, err);
    /* From now on it starts from its current snapshot, so that must not be dropped. */
    if (rc == 0 && !sandbox->row.is_persistent)
        rc = snapshot_row_keep(context->store, sandbox->row.snapshot, err);
    if (rc == 0 && is_running)
        rc = session_row_update(context->store, &sandbox->session, err);
    if (rc < 0)
        return rc;

    rc = sandbox_audit(context, &sandbox->row, "sandbox.update", NULL, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

static int update(const struct context *context, const struct sandbox_spec *spec,
                  struct sandbox *sandbox, bool is_running, struct error *err)
{
    /* They are also the record of which volumes it is using. */
    if (spec->mounts && (is_running || sandbox->row.is_paused))
        return fail(err, ERR_INVALID, "a sandbox's mounts can change only while it is stopped");

    struct sandbox_row changed = sandbox->row;
    int rc = plan_update(context, spec, &changed, err);
    if (rc == 0 && spec->policy)
        rc = policy_replace(context, sandbox, spec->policy, err);
    if (rc < 0)
        return rc;

    changed.epoch = sandbox->row.epoch;
    sandbox->row = changed;
    rc = sandbox_row_check_epoch(context->store, &sandbox->row, err);
    if (rc == 0 && is_running)
        rc = ports_publish_all(context, sandbox, err);
    if (rc < 0)
        return as_stopped_if_ended(&sandbox->machine, rc);

    rc = store_update(context, sandbox, spec, is_running, err);
    if (rc == 0)
        label_update(context, sandbox->row.disk);
    return rc;
}

int sandboxes_update(struct service *service, const struct caller *caller, const char *name,
                     const struct sandbox_spec *spec, struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = sandbox_lock(&context, BY_NAME(name), out, err);
    if (lock_fd < 0)
        return lock_fd;

    /* First, so that what it was when it stopped says whether its files are kept. */
    bool is_running = sandbox_find_machine(&context, out, err) == 0;
    if (!is_running && out->row.is_active)
        rc = sandbox_clean_up(&context, out, err);
    if (rc < 0)
        return rc;
    return update(&context, spec, out, is_running, err);
}
