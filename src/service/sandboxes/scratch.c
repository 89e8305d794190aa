/* Scratch sandboxes, which are under the same quotas and ceiling as their tenant's others. */
#include "base/text.h"
#include "base/time.h"
#include "blobs/locks.h"
#include "service/sandboxes/internal.h"
#include "service/tenants/quotas.h"
#include "service/tenants/tenants.h"

#include <openssl/sha.h>

enum {
    IDLE_MS = 30 * 60 * 1000,
    /* Few clients say that they are leaving, so one unused for this long gives way at a quota. */
    ABANDONED_MS = 2 * 60 * 1000
};

struct scratch_name {
    char text[OBJECT_ID_SIZE];
};

static struct scratch_name name_of(const char *key)
{
    struct scratch_name name = { SCRATCH_PREFIX };
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256((const uint8_t *)key, strlen(key), digest);
    hex_encode(name.text + strlen(SCRATCH_PREFIX), digest,
               (sizeof(name.text) - sizeof(SCRATCH_PREFIX)) / 2);
    return name;
}

int policy_mirror_ceiling(const struct context *context, struct document *out, struct error *err)
{
    auto_document struct document ceiling = { 0 };
    int rc = tenant_load_ceiling(context->store, context->caller->tenant.name, &ceiling, err);
    if (rc <= 0)
        return rc;
    return as_internal_error(document_mirror(&ceiling, out, err));
}

int scratch_discard(const struct context *context, const struct sandbox_row *row, struct error *err)
{
    int rc = sandbox_remove(context, row, true, err);
    sweep_deleted(context);
    return rc;
}

int scratch_discard_unless_spared(const struct context *context, const struct sandbox_row *row,
                                  struct error *err)
{
    int is_spared = sandbox_is_spared(context, row, err);
    if (is_spared)
        return is_spared;
    return scratch_discard(context, row, err);
}

/* Only a forced stop leaves one so. */
static bool is_kept(const struct sandbox_row *row)
{
    return sandbox_is_created(row) && !row->is_active;
}

void scratch_sweep(const struct context *context)
{
    auto_buf struct buf rows = { 0 };
    struct error ignored;
    sandbox_rows_list_idle_scratch(context->store, wall_ms() - IDLE_MS, &rows, &ignored);
    buf_each(&rows, const struct sandbox_row, row) {
        auto_close int lock_fd = lock_name_try(context->paths->home_fd, row->id, &ignored);
        if (lock_fd >= 0)
            sandbox_remove(context, row, true, &ignored);
    }
}

/* Returns its lock. ERR_NOT_RUNNING if there is none, or it has ended and is now removed. */
static int lock_unless_ended(const struct context *context, const char *name, struct sandbox *out,
                             struct error *err)
{
    auto_close int lock_fd = sandbox_lock(context, BY_NAME(name), out, err);
    if (lock_fd < 0)
        return lock_fd == ERR_NOT_FOUND ? ERR_NOT_RUNNING : lock_fd;
    if (is_kept(&out->row) || sandbox_find_machine(context, out, err) == 0)
        return take_fd(&lock_fd);

    int is_spared = scratch_discard_unless_spared(context, &out->row, err);
    if (is_spared <= 0)
        return is_spared ?: ERR_NOT_RUNNING;

    int rc = sandbox_clean_up(context, out, err);
    return rc < 0 ? rc : take_fd(&lock_fd);
}

/* Returns whether it has removed one. */
static bool make_room(const struct context *context)
{
    /* A running sandbox does not count towards this quota, so its removal would not help. */
    const struct tenant *tenant = &context->caller->tenant;
    struct error ignored;
    if (quota_check(context->store, tenant, (struct load){ .snapshot_bytes = 1 }, &ignored) < 0)
        return false;

    auto_buf struct buf rows = { 0 };
    struct sandbox_row oldest = { .updated_ms = wall_ms() - ABANDONED_MS };
    sandbox_rows_list_active(context->store, tenant->name, &rows, &ignored);
    buf_each(&rows, const struct sandbox_row, row)
        if (sandbox_is_scratch(row) && sandbox_is_created(row) &&
            row->updated_ms < oldest.updated_ms)
            oldest = *row;
    if (!oldest.id[0])
        return false;

    auto_close int lock_fd = lock_name_try(context->paths->home_fd, oldest.id, &ignored);
    return lock_fd >= 0 && scratch_discard(context, &oldest, &ignored) == 0 &&
           sandbox_audit(context, &oldest, "sandbox.delete", "to make room", &ignored) == 0;
}

static int create(const struct context *context, const char *name, struct sandbox *out,
                  struct error *err)
{
    struct sandbox_spec spec = { .name = name,
                                 .lifetime_ms = context->caller->tenant.max_lifetime_ms,
                                 .idle_ms = IDLE_MS,
                                 .is_persistent = &(bool){ false } };
    int rc;
    do {
        rc = sandbox_create(context, &spec, true, out, err);
    } while (rc == ERR_OVER_QUOTA && make_room(context));
    return rc < 0 ? rc : 1;
}

static int note_use(const struct context *context, struct sandbox_row *row, struct error *err)
{
    row->updated_ms = wall_ms();
    return sandbox_save(context, row, err);
}

/* An attempt counts as a use, so its files wait for room. One that cannot boot is let expire. */
static int start_kept(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    for (;;) {
        int rc = sandbox_start(context, sandbox, err);
        if (rc >= 0 || rc == ERR_BAD_DISK)
            return MIN(rc, 0);

        /* The failed start may have changed its row without saving it. */
        struct error ignored;
        if (sandbox_load(context, sandbox->row.id, sandbox, &ignored) < 0)
            return rc;

        note_use(context, &sandbox->row, &ignored);
        if (rc != ERR_OVER_QUOTA || !make_room(context))
            return rc;
    }
}

/* Returns 1 if it is new. */
static int find_or_create(const struct context *context, const char *name, bool creates,
                          struct sandbox *out, struct error *err)
{
    auto_close int lock_fd = lock_unless_ended(context, name, out, err);
    if (lock_fd == ERR_NOT_RUNNING && creates)
        return create(context, name, out, err);
    if (lock_fd < 0)
        return lock_fd;
    if (is_kept(&out->row))
        return creates ? start_kept(context, out, err) : ERR_NOT_RUNNING;
    return note_use(context, &out->row, err);
}

int scratch_open(struct service *service, const struct caller *caller, const char *key,
                 bool creates, struct machine *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    /* So that of two first calls, one creates it and the other finds it. */
    struct scratch_name name = name_of(key);
    auto_close int name_lock_fd = context_lock(&context, name.text, err);
    if (name_lock_fd < 0)
        return name_lock_fd;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int is_new = find_or_create(&context, name.text, creates, &sandbox, err);
    if (is_new < 0)
        return is_new;

    *out = sandbox.machine;
    sandbox.machine = NO_MACHINE;
    return is_new;
}

int scratch_remove(struct service *service, const struct caller *caller, const char *key,
                   struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    struct scratch_name name = name_of(key);
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    auto_close int lock_fd = sandbox_lock(&context, BY_NAME(name.text), &sandbox, err);
    if (lock_fd < 0)
        return lock_fd == ERR_NOT_FOUND ? 0 : lock_fd;

    rc = scratch_discard(&context, &sandbox.row, err);
    if (rc < 0)
        return rc;
    return sandbox_audit(&context, &sandbox.row, "sandbox.delete", NULL, err);
}
