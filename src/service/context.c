#include "service/context.h"

#include "base/home.h"
#include "blobs/locks.h"
#include "sandbox/vmm/host.h"
#include "store/audit.h"

static int borrow_store(struct service *service, struct cordon_store **out, struct error *err)
{
    pthread_mutex_lock(&service->lock);
    *out = service->idle_store_count ? service->idle_stores[--service->idle_store_count] : NULL;
    pthread_mutex_unlock(&service->lock);
    if (*out)
        return 0;

    auto_free char *path = NULL;
    int rc = home_find_store(&path, err);
    if (rc < 0)
        return rc;
    return store_open(path, out, err);
}

int context_open(struct context *context, struct service *service, const struct caller *caller,
                 enum permission permission, struct error *err)
{
    int rc = caller_check(caller, permission, err);
    if (rc < 0)
        return rc;
    *context = (struct context){ service, caller, &service->paths };
    return borrow_store(service, &context->store, err);
}

int context_open_own(struct context *context, struct service *service, struct error *err)
{
    static const struct caller itself = { .role = ROLE_OPERATOR };
    return context_open(context, service, &itself, MAY_OPERATE, err);
}

void context_close(struct context *context)
{
    struct service *service = context->service;
    if (!context->store)
        return;
    pthread_mutex_lock(&service->lock);
    if (service->idle_store_count < MAX_IDLE_STORES)
        service->idle_stores[service->idle_store_count++] = take_pointer(&context->store);
    pthread_mutex_unlock(&service->lock);
    store_close(take_pointer(&context->store));
}

int context_write(const struct context *context, store_change_fn *change, void *data,
                  struct error *err)
{
    return commit_group_write(&context->service->commits, context->store, change, data, err);
}

static int add_audit_row(struct cordon_store *store, void *entry, struct error *err)
{
    return audit_row_add(store, entry, err);
}

int context_audit(const struct context *context, const char *tenant, const char *action,
                  const char *subject, const char *detail, struct error *err)
{
    struct audit_entry entry = { tenant, context->caller->actor, action, subject, detail };
    return tenant[0] ? context_write(context, add_audit_row, &entry, err) : 0;
}

void context_notify(const struct context *context, const char *text)
{
    if (context->service->settings.on_notice)
        context->service->settings.on_notice(text);
}

int context_lock(const struct context *context, const char *name, struct error *err)
{
    return lock_name(context->paths->home_fd, name, host_deadline_us(LOCK_PATIENCE),
                     context->service->settings.on_notice, err);
}

int context_check_host(const struct context *context, bool tells_of_emulation, struct error *err)
{
    const struct service *service = context->service;
    if (service->host_refusal.message[0])
        return fail(err, ERR_NO_SANDBOXES, "%s", service->host_refusal.message);
    if (service->has_checked_host)
        return 0;

    int rc = host_check(err);
    if (rc < 0)
        return rc;

    struct error notice;
    if (tells_of_emulation && host_uses_kvm(&notice) == 0) {
        error_format(&notice, 0,
                     "using software emulation, which is slow and no security boundary (%s)",
                     notice.message);
        context_notify(context, notice.message);
    }
    return 0;
}

bool service_shares_images(const struct service *service, const char *tenant)
{
    return service->settings.shares_images || (tenant && !tenant[0]);
}
