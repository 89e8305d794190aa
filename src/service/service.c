#include "base/helpers.h"
#include "base/io.h"
#include "base/time.h"
#include "blobs/drafts.h"
#include "service/context.h"
#include "store/approvals.h"
#include "store/sessions.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/statvfs.h>

/* The host and the process are for whoever reads a row. The random part makes it unique. */
static int name_owner(struct service *service, struct error *err)
{
    char host[48] = "", random[ID_SIZE];
    int rc = id_new(random, err);
    if (rc < 0)
        return rc;
    gethostname(host, sizeof(host) - 1);
    snprintf(service->owner, sizeof(service->owner), "%s:%d:%s", host, getpid(), random);
    return 0;
}

int service_open(const struct service_settings *settings, struct service **out, struct error *err)
{
    helpers_hold();
    auto_service struct service *service = malloc(sizeof(*service));
    if (!service)
        return fail_memory(err);
    *service = (struct service){ *settings, .shutdown_fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER };
    commit_group_init(&service->commits);
    int rc = settings->is_only_for_runs ? paths_open_home(&service->paths, err)
                                        : paths_open(&service->paths, err);
    if (rc < 0)
        return rc;

    service->shutdown_fd = eventfd(0, EFD_CLOEXEC);
    if (service->shutdown_fd < 0)
        return fail_errno(err, -errno, "cannot start");

    rc = name_owner(service, err);
    if (rc < 0)
        return rc;

    /* So that a store that does not open shows now. */
    auto_context struct context context = { 0 };
    rc = context_open_own(&context, service, err);
    if (rc == 0)
        *out = take_pointer(&service);
    return rc;
}

void service_close(struct service **place)
{
    auto_free struct service *service = take_pointer(place);
    if (!service)
        return;
    while (service->idle_store_count)
        store_close(service->idle_stores[--service->idle_store_count]);
    paths_close(&service->paths);
    close_fd(&service->shutdown_fd);
}

const char *service_home(const struct service *service)
{
    return service->paths.home;
}

int service_create_unnamed_file(const struct service *service, struct error *err)
{
    struct locked_file draft;
    int rc = draft_create(service->paths.snapshots_fd, &draft, err);
    if (rc < 0)
        return rc;
    unlinkat(service->paths.snapshots_fd, draft_name(draft.id).text, 0);
    return draft.fd;
}

int service_check_health(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    struct tenant nobody;
    rc = tenant_row_find(context.store, "", &nobody, err);
    return rc == ERR_NOT_FOUND ? 0 : rc;
}

int service_read_free_space(const struct service *service, uint64_t *home_bytes,
                            uint64_t *cache_bytes, struct error *err)
{
    struct statvfs home, cache;
    if (fstatvfs(service->paths.home_fd, &home) < 0 ||
        fstatvfs(service->paths.cache_fd, &cache) < 0)
        return fail_errno(err, -errno, "cannot find how much space is free");
    *home_bytes = home.f_bavail * home.f_frsize;
    *cache_bytes = cache.f_bavail * cache.f_frsize;
    return 0;
}

void service_begin_shutdown(struct service *service)
{
    service->is_shutting_down = true;
    eventfd_write(service->shutdown_fd, 1);
}

bool service_is_shutting_down(const struct service *service)
{
    return service->is_shutting_down;
}

int service_shutdown_fd(const struct service *service)
{
    return service->shutdown_fd;
}

bool service_sleep(const struct service *service, uint64_t ms)
{
    return io_wait(service->shutdown_fd, POLLIN, monotonic_us() + ms * 1000) == -ETIMEDOUT;
}

const struct service_metrics *service_metrics(const struct service *service)
{
    return &service->metrics;
}

int service_read_totals(struct service *service, uint64_t *pending_approvals,
                        uint64_t *running_sandboxes, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    rc = approval_rows_count_pending(context.store, NULL, pending_approvals, err);
    if (rc < 0)
        return rc;
    return session_rows_count_running(context.store, running_sandboxes, err);
}
