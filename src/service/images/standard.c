/* When a standard image is built: on first use, on request, and once it is outdated. */
#include "base/log.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "blobs/locks.h"
#include "image/build_progress.h"
#include "sandbox/vmm/host.h"
#include "service/context.h"
#include "service/images/build.h"

enum {
    LOOK_EVERY_MS = 100
};

enum occasion {
    IF_MISSING,
    IF_OUTDATED, /* Or missing. */
    ALWAYS
};

static bool is_due(const struct context *context, const char *name, enum occasion occasion)
{
    struct image image;
    struct error ignored;
    if (occasion == ALWAYS || image_find(context->paths, name, &image, &ignored) < 0)
        return true;
    return occasion == IF_OUTDATED && standard_state(context->paths, &image) == STANDARD_OUTDATED;
}

/* Returns the image's lock. Until then, a person hears the steps of whoever has it. */
static int await_turn(const struct context *context, const char *name, int progress_fd,
                      struct error *err)
{
    struct build_progress progress = { context->service->settings.on_notice, progress_fd };
    uint64_t deadline_us = host_deadline_us(LOCK_PATIENCE);
    off_t offset = 0;
    for (bool is_first = true;; is_first = false) {
        int fd = lock_name_try(context->paths->cache_fd, name, err);
        if (fd != ERR_BUSY)
            return fd;

        error_format(err, 0, "waiting for another command that is building image %s", name);
        if (is_first)
            context_notify(context, err->message);
        if (progress.on_step)
            build_progress_follow(progress, &offset);
        if (monotonic_us() > deadline_us)
            return fail(err, -ETIMEDOUT, "gave up %s", err->message);
        if (!service_sleep(context->service, LOOK_EVERY_MS))
            return fail(err, ERR_SHUTTING_DOWN, "the server is shutting down");
    }
}

static int build_in_turn(const struct context *context, struct recipe recipe,
                         enum occasion occasion, struct error *err)
{
    auto_close int progress_fd = build_progress_open(context->paths->cache_fd, recipe.name, err);
    if (progress_fd < 0)
        return progress_fd;

    auto_close int lock_fd = await_turn(context, recipe.name, progress_fd, err);
    if (lock_fd < 0)
        return lock_fd;
    if (!is_due(context, recipe.name, occasion))
        return 0;

    char machine_id[ID_SIZE];
    recipe.progress_fd = progress_fd;
    build_progress_clear(progress_fd);
    build_progress_report((struct build_progress){ recipe.on_progress, progress_fd },
                          "building image %s, which takes a few minutes%s", recipe.name,
                          occasion == ALWAYS ? "" : ", once");
    int rc = image_build(context->paths, &recipe, machine_id, err);
    build_progress_clear(progress_fd);
    return rc;
}

/* One that starts from another needs that as this version makes it. */
static int build(const struct context *context, struct recipe recipe, enum occasion occasion,
                 struct error *err)
{
    const char *parent_name = recipe.standard->parent;
    if (!parent_name)
        return build_in_turn(context, recipe, occasion, err);

    struct recipe of_parent = image_recipe_standard(context, standard_find(parent_name));
    bool needs_parent = is_due(context, parent_name, IF_OUTDATED);
    int rc = needs_parent ? build(context, of_parent, IF_OUTDATED, err) : 0;
    if (rc < 0)
        return rc;

    struct image parent;
    rc = image_find(context->paths, parent_name, &parent, err);
    if (rc < 0)
        return rc;

    recipe.from_digest = parent.digest;
    recipe.parent_lacks_uv = standard_state(context->paths, &parent) == STANDARD_LACKS_UV;
    return build_in_turn(context, recipe, occasion, err);
}

bool image_is_standard(const char *name)
{
    return standard_find(name);
}

int image_build_standard(const struct context *context, const char *name, struct image *out,
                         struct error *err)
{
    int rc = build(context, image_recipe_standard(context, standard_find(name)), IF_MISSING, err);
    if (rc == 0)
        rc = image_find(context->paths, name, out, err);
    /* The operator's mirror and proxy are not for a tenant to see. */
    if (rc == ERR_TRANSFER_FAILED && !caller_may(context->caller, MAY_OPERATE)) {
        log_message("error", "image", name, err->message);
        return fail(err, ERR_UNSUPPORTED,
                    "this server cannot download the packages of image %s: its log says why", name);
    }
    /* The caller is not to blame. */
    return error_is_public(rc) && rc != ERR_SHUTTING_DOWN ? ERR_INTERNAL : rc;
}

int image_rebuild_standard(const struct context *context, const struct recipe *recipe,
                           struct error *err)
{
    return build(context, *recipe, ALWAYS, err);
}

/* An image that this process has found outdated. It is kept, so a server tries only once. */
struct image_renewal {
    struct service *service;
    const struct standard_image *standard;
    struct image_renewal *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct image_renewal *renewals;

/* NULL if there is one already. */
static struct image_renewal *renewal_add(struct service *service,
                                         const struct standard_image *standard)
{
    pthread_mutex_lock(&lock);
    bool is_known = false;
    for (const struct image_renewal *known = renewals; known; known = known->next)
        is_known |= known->standard == standard;
    struct image_renewal *renewal = is_known ? NULL : malloc(sizeof(*renewal));
    if (renewal) {
        *renewal = (struct image_renewal){ service, standard, renewals };
        renewals = renewal;
    }
    pthread_mutex_unlock(&lock);
    return renewal;
}

static void *renew(void *data)
{
    const struct image_renewal *renewal = data;
    auto_context struct context context = { 0 };
    struct error err;
    int rc = context_open_own(&context, renewal->service, &err);
    if (rc == 0)
        rc = build(&context, image_recipe_standard(&context, renewal->standard), IF_OUTDATED, &err);
    if (rc < 0) {
        error_format(&err, 0, "it stays as it was, because its renewal failed: %.400s",
                     err.message);
        log_message("warn", "image", renewal->standard->name, err.message);
    } else {
        log_message("info", "image", renewal->standard->name,
                    "new sandboxes get the renewed image");
    }
    return NULL;
}

void image_renew_if_outdated(const struct context *context, const struct image *image)
{
    if (standard_state(context->paths, image) != STANDARD_OUTDATED)
        return;

    const struct standard_image *standard = standard_find(image->name);
    struct image_renewal *renewal = renewal_add(context->service, standard);
    if (!renewal)
        return;

    /* Any other process may end long before a build would. */
    bool is_server = context->service->has_checked_host;
    bool is_renewing = is_server && thread_spawn(renew, renewal);
    struct error notice;
    error_format(&notice, 0, "image %s is from another version of Cordon, and may lack tools: %s%s",
                 standard->name,
                 is_renewing ? "it is being renewed" : "renew it with cordon image build ",
                 is_renewing ? "" : standard->name);
    if (context->service->settings.on_notice)
        context_notify(context, notice.message);
    else
        log_message("warn", "image", standard->name, notice.message);
}

enum standard_state images_standard_state(struct service *service, const struct image *image)
{
    return standard_state(&service->paths, image);
}
