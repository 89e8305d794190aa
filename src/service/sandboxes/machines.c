#include "service/sandboxes/machines.h"

#include "base/log.h"
#include "base/time.h"
#include "blobs/memory_images.h"
#include "sandbox/network.h"
#include "sandbox/network_log.h"
#include "sandbox/vmm/host.h"
#include "service/images/images.h"
#include "service/sandboxes/internal.h"
#include "store/usage.h"

static struct boot size_of(const struct machine_spec *spec)
{
    return (struct boot){ .vcpus = spec->vcpus ?: DEFAULT_VCPUS,
                          .memory_bytes = spec->memory_bytes ?: DEFAULT_MEMORY_BYTES,
                          .format_bytes = spec->disk_bytes ?: DEFAULT_DISK_BYTES,
                          .runs_service = true,
                          .needs_service = true };
}

static int prepare(const struct machine_spec *spec, struct buf *policy, struct error *err)
{
    struct boot size = size_of(spec);
    int rc = machine_check_size(size.vcpus, size.memory_bytes, size.format_bytes, err);
    if (rc < 0 || !spec->policy)
        return rc;
    return network_prepare(spec->policy, NULL, NULL, policy, err);
}

int machines_check(const struct machine_spec *spec, struct error *err)
{
    auto_buf struct buf policy = { 0 };
    return prepare(spec, &policy, err);
}

static int admit(const struct context *context, const struct machine_spec *spec,
                 struct temporary_machine *out, struct error *err)
{
    struct service *service = context->service;
    const struct tenant *tenant = &context->caller->tenant;
    int rc = context_check_host(context, !spec->hides_emulation, err);
    if (rc < 0 || !caller_has_quotas(context->caller))
        return rc;

    struct load load = { .sandboxes = 1, .memory_bytes = size_of(spec).memory_bytes };
    rc = quota_admit(context->store, tenant, load, err);
    if (rc < 0)
        return rc;
    out->service = service;
    out->load = load;
    COPY_TEXT(out->tenant, tenant->name);
    service->metrics.executions_under_way++;
    if (!spec->language)
        return 0;

    rc = context_audit(context, tenant->name, "code.execute", spec->language, spec->version, err);
    out->is_billed = rc == 0;
    service->metrics.executions += rc == 0;
    return rc;
}

static int boot(struct service *service, const char *tenant, const struct machine_spec *spec,
                const char *digest, struct machine *out, struct error *err)
{
    struct boot size = size_of(spec);
    size.shares_image = service_shares_images(service, tenant);
    bool is_warm = machine_pool_take(service, digest, &size, out);
    int rc = 0;
    if (!is_warm)
        rc = machine_boot(&service->paths, NULL, digest[0] ? digest : NULL, size, out, err);
    if (rc == 0 && (is_warm || spec->lifetime_ms))
        rc = machine_begin(out, &(struct begin){ .lifetime_ms = spec->lifetime_ms }, err);
    return rc;
}

static enum permission permission_for(const struct machine_spec *spec)
{
    /* It has no ceiling, so no tenant can give it a policy. */
    if (spec->policy)
        return MAY_OPERATE;
    return spec->language ? MAY_WORK : MAY_READ;
}

int machines_boot(struct service *service, const struct caller *caller,
                  const struct machine_spec *spec, struct temporary_machine *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, permission_for(spec), err);
    if (rc < 0)
        return rc;

    auto_buf struct buf policy = { 0 };
    rc = prepare(spec, &policy, err);
    if (rc < 0)
        return rc;

    rc = admit(&context, spec, out, err);
    if (rc == 0 && !spec->has_no_image)
        rc = image_ensure(&context, spec->image, &out->image, err);
    if (rc < 0)
        return rc;

    context_close(&context);
    rc = boot(service, caller->tenant.name, spec, out->image.digest, &out->machine, err);
    if (rc == 0)
        out->started_ms = wall_ms();
    if (rc == 0 && policy.len)
        rc = machine_set_policy(&out->machine, &policy, err);
    return rc == ERR_INVALID ? rc : as_internal_error(rc);
}

static int add_usage(struct cordon_store *store, void *data, struct error *err)
{
    const struct temporary_machine *machine = data;
    struct period period = { machine->started_ms, MAX(wall_ms(), machine->started_ms) };
    struct usage_amounts amounts = {
        .executions = 1,
        .cpu_us = machine->usage.cpu_ms * 1000,
        .memory_mib_ms = usage_mib_ms(machine->load.memory_bytes, period),
    };
    return usage_rows_add(store, machine->tenant, period, &amounts, err);
}

static void bill(struct temporary_machine *machine)
{
    auto_context struct context context = { 0 };
    struct error err;
    int rc = context_open_own(&context, machine->service, &err);
    if (rc == 0)
        rc = context_write(&context, add_usage, machine, &err);
    if (rc < 0)
        log_message("error", "metering", machine->tenant, err.message);
}

void machines_release(struct temporary_machine *machine)
{
    machine->usage = machine_end_with_usage(&machine->machine);
    if (!machine->load.sandboxes)
        return;
    if (machine->is_billed && machine->started_ms)
        bill(machine);
    machine->service->metrics.executions_under_way--;
    quota_return(machine->tenant, machine->load);
    machine->load = (struct load){ 0 };
}

int machines_find(struct service *service, const struct caller *caller, const char *id,
                  struct machine *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc == 0)
        rc = name_check(id, err);
    if (rc < 0)
        return rc;
    return machine_find(context.paths, id, out, err);
}

int machines_read_network_log(struct service *service, const struct caller *caller, const char *id,
                              void (*visit)(const json_t *entry, void *data), void *data,
                              struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    struct log_name name = network_log_name("", id);
    return network_log_read(context.paths->logs_fd, &name, (struct log_query){ 0 }, visit, data,
                            err);
}

static int store_end(const struct context *context, struct stop_report end, struct error *err)
{
    /* Most machines are temporary, and for those this takes no write lock. */
    struct sandbox_row row;
    int rc = sandbox_row_find_by_disk(context->store, end.disk, &row, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;

    if (temporary_is_abandoned(context, &row)) {
        rc = sandbox_remove_stopped(context, &row, true, err);
        sweep_deleted(context);
        return rc;
    }
    auto_transaction struct transaction transaction = { 0 };
    end.is_paused = memory_image_exists(context->paths, end.disk);
    rc = store_begin(context->store, &transaction, err);
    if (rc == 0)
        rc = session_row_stop(context->store, &end, err);
    if (rc < 0)
        return rc;

    return store_commit(&transaction, err);
}

int machines_record_end(struct service *service, const struct stop_report *end, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    rc = store_end(&context, *end, err);
    draft_settle_by_id(&context, context.paths->disks_fd, end->disk);
    return rc;
}

void machines_check_host(struct service *service, bool allows_emulation)
{
    struct error why, *refusal = &service->host_refusal;
    service->has_checked_host = true;
    if (host_check(&why) < 0)
        error_format(refusal, 0, "this server has no sandboxes: %s", why.message);
    else if (host_uses_kvm(&why) == 0 && allows_emulation)
        log_message("warn", "start", why.message,
                    "sandboxes are emulated, which is slow and no security boundary");
    else if (host_uses_kvm(&why) == 0)
        error_format(refusal, 0,
                     "this server has no sandboxes: it lacks hardware virtualisation (%s), and was "
                     "not given --allow-emulation",
                     why.message);
    if (refusal->message[0])
        log_message("warn", "start", NULL, refusal->message);
}

int machines_are_available(const struct service *service, struct error *err)
{
    const char *refusal = service->host_refusal.message;
    return refusal[0] ? fail(err, ERR_NO_SANDBOXES, "%s", refusal) : 0;
}
