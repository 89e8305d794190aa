/* Finding, listing and removing a tenant's own images. */
#include "base/time.h"
#include "image/caches.h"
#include "image/reference.h"
#include "service/context.h"
#include "service/images/jobs.h"
#include "service/tenants/quotas.h"

enum {
    /* So that most starts write nothing. */
    NOTE_USE_EVERY_MS = 60 * 60 * 1000
};

int tenant_image_spell(const char *given, char out[IMAGE_NAME_SIZE], struct error *err)
{
    struct reference reference;
    bool is_name = !is_reference(given);
    int rc = is_name ? name_check(given, err) : reference_parse_registry(given, &reference, err);
    if (rc == 0)
        snprintf(out, IMAGE_NAME_SIZE, "%s", is_name ? given : reference.text);
    return rc;
}

static int find_ready(const struct context *context, const char *name, struct image_row *out,
                      struct error *err)
{
    const char *tenant = context->caller->tenant.name;
    int rc = image_row_find_by_name(context->store, tenant, name, IMAGE_READY, out, err);
    struct reference reference;
    struct error ignored;
    if (rc != ERR_NOT_FOUND || reference_parse_registry(name, &reference, &ignored) < 0)
        return rc;
    return image_row_find_by_name(context->store, tenant, reference.text, IMAGE_READY, out, err);
}

int tenant_image_find(const struct context *context, const char *name, struct image_row *out,
                      struct error *err)
{
    int rc = find_ready(context, name, out, err);
    if (rc < 0 || wall_ms() < out->used_ms + NOTE_USE_EVERY_MS)
        return rc;
    return image_row_note_use(context->store, out->id, false, err);
}

int tenant_images_list(struct service *service, const struct caller *caller, struct page page,
                       struct buf *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    return image_rows_list(context.store, caller->tenant.name, page, out, err);
}

int tenant_images_get(struct service *service, const struct caller *caller, const char *id,
                      struct image_row *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    rc = image_row_find(context.store, caller->tenant.name, id, out, err);
    if (rc < 0)
        return rc;
    return image_job_reconcile(&context, out, err);
}

int tenant_images_read_log(struct service *service, const struct caller *caller, const char *id,
                           uint64_t after, struct buf *out, uint64_t *end, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    struct image_row row;
    rc = image_row_find(context.store, caller->tenant.name, id, &row, err);
    if (rc < 0)
        return rc;

    rc = image_row_read_log(context.store, id, out, end, err);
    if (rc < 0)
        return rc;

    uint64_t wanted_bytes = *end - MIN(after, *end);
    buf_drop_front(out, out->len - MIN(out->len, wanted_bytes));
    return 0;
}

static int remove_row(const struct context *context, const char *id, struct image_row *out,
                      struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = image_row_find(context->store, context->caller->tenant.name, id, out, err);
    if (rc < 0)
        return rc;

    rc = image_row_remove(context->store, id, err);
    if (rc < 0)
        return rc;

    rc = context_audit(context, out->tenant, "image.delete", out->id, out->name, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

/* A job counts against the quotas for as long as its row, so it must not outlast this call. */
int tenant_images_remove(struct service *service, const struct caller *caller, const char *id,
                         struct image_row *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    rc = image_row_find(context.store, caller->tenant.name, id, out, err);
    if (rc < 0)
        return rc;

    rc = image_row_ask_to_stop(context.store, id, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = context_lock(&context, id, err);
    if (lock_fd < 0)
        return lock_fd;

    return remove_row(&context, id, out, err);
}

void tenant_images_trim_caches(const struct context *context, const struct tenant *tenant)
{
    uint64_t cached_bytes = caches_count_bytes(context->paths, tenant->name);
    struct load load;
    struct error ignored;
    if (!cached_bytes || quota_read_load(context->store, tenant->name, true, &load, &ignored) < 0)
        return;
    if (load.snapshot_bytes + cached_bytes > tenant->max_snapshot_bytes)
        caches_remove(context->paths, tenant->name);
}

void tenant_images_sweep(const struct context *context)
{
    auto_buf struct buf rows = { 0 };
    struct error ignored;
    image_rows_list_running(context->store, &rows, &ignored);
    buf_each(&rows, struct image_row, row)
        image_job_reconcile(context, row, &ignored);
    image_rows_prune(context->store, &ignored);
    job_network_logs_sweep(context);

    auto_buf struct buf tenants = { 0 };
    tenant_rows_list(context->store, &tenants, &ignored);
    buf_each(&tenants, const struct tenant, tenant)
        tenant_images_trim_caches(context, tenant);
}

void tenant_images_remove_files(const struct context *context, const char *tenant)
{
    caches_remove(context->paths, tenant);
    job_network_logs_sweep(context);
}
