#include "service/images/build.h"

#include "base/log.h"
#include "blobs/locks.h"
#include "image/bootstrap.h"
#include "sandbox/network.h"
#include "sandbox/vmm/host.h"
#include "service/context.h"

static void log_progress(const char *text)
{
    log_message("info", "image", NULL, text);
}

static struct recipe recipe_new(const struct context *context, const char *name)
{
    return (struct recipe){ .name = name,
                            .tarball_fd = -1,
                            .packages = bootstrap_packages(name),
                            .vcpus = DEFAULT_VCPUS,
                            .memory_bytes = DEFAULT_MEMORY_BYTES,
                            .on_progress = context->service->settings.on_notice ?: log_progress };
}

bool image_is_standard(const char *name)
{
    return bootstrap_packages(name);
}

int image_build_standard(const struct context *context, const char *name, struct image *out,
                         struct error *err)
{
    const struct paths *paths = context->paths;
    struct recipe recipe = recipe_new(context, name);
    char notice[160], machine_id[ID_SIZE];
    snprintf(notice, sizeof(notice), "building image %s, which takes a few minutes, once", name);
    recipe.on_progress(notice);

    auto_close int lock_fd = lock_name(paths->cache_fd, name, host_deadline_us(LOCK_PATIENCE),
                                       context->service->settings.on_notice, err);
    if (lock_fd < 0)
        return lock_fd;
    if (image_find(paths, name, out, err) == 0)
        return 0;

    int rc = image_build(paths, &recipe, machine_id, err);
    if (rc == 0)
        rc = image_find(paths, name, out, err);
    /* The caller is not to blame. */
    return error_is_public(rc) ? ERR_INTERNAL : rc;
}

static int check_spec(const struct image_spec *spec, struct error *err)
{
    bool is_own = bootstrap_packages(spec->name);
    bool has_changes = spec->tarball_fd >= 0 || spec->packages.len || spec->script.len;
    if (is_own && (has_changes || spec->from))
        return fail(err, ERR_INVALID, "%s is one of Cordon's own images: choose another name",
                    spec->name);
    if (!is_own && !has_changes)
        return fail(err, ERR_INVALID, "give --package or --setup, or there is nothing to build");
    if (spec->packages.len && !bootstrap_packages(spec->from ?: DEFAULT_IMAGE))
        return fail(err, ERR_INVALID, "--package works only from base or full");
    return name_check(spec->name, err);
}

/* A recipe, with what it points to. */
struct image_plan {
    struct recipe recipe;
    struct buf packages, policy;
    struct image parent;
};

static void plan_free(struct image_plan *plan)
{
    buf_free(&plan->packages);
    buf_free(&plan->policy);
}

static int plan_script(const struct image_spec *spec, struct image_plan *plan, struct error *err)
{
    struct recipe *recipe = &plan->recipe;
    recipe->script = spec->script;
    recipe->script_timeout_ms = spec->script_timeout_ms;
    recipe->script_handler = spec->script_handler;
    recipe->policy = &plan->policy;
    recipe->vcpus = spec->vcpus ?: DEFAULT_VCPUS;
    recipe->memory_bytes = spec->memory_bytes ?: DEFAULT_MEMORY_BYTES;
    int rc = machine_check_size(recipe->vcpus, recipe->memory_bytes, DEFAULT_DISK_BYTES, err);
    if (rc < 0 || !spec->policy)
        return rc;
    return network_prepare(spec->policy, NULL, NULL, &plan->policy, err);
}

static int plan_files(const struct context *context, const struct image_spec *spec,
                      struct image_plan *plan, struct error *err)
{
    struct recipe *recipe = &plan->recipe;
    recipe->tarball_fd = spec->tarball_fd;
    if (spec->packages.len) {
        buf_add_str(&plan->packages, bootstrap_packages(spec->from ?: DEFAULT_IMAGE));
        buf_add_span(&plan->packages, spec->packages);
        recipe->packages = plan->packages.data;
        return plan->packages.failed ? fail_memory(err) : 0;
    }
    if (recipe->tarball_fd >= 0 || recipe->packages)
        return 0;
    recipe->from_digest = plan->parent.digest;
    return image_ensure(context, spec->from, &plan->parent, err);
}

int images_build(struct service *service, const struct caller *caller,
                 const struct image_spec *spec, struct image *out, char machine_id[ID_SIZE],
                 struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    rc = check_spec(spec, err);
    if (rc < 0)
        return rc;

    auto_with(plan_free) struct image_plan plan = { recipe_new(&context, spec->name) };
    rc = plan_script(spec, &plan, err);
    if (rc < 0)
        return rc;

    rc = context_check_host(&context, true, err);
    if (rc < 0)
        return rc;

    rc = plan_files(&context, spec, &plan, err);
    if (rc < 0)
        return rc;

    rc = image_build(context.paths, &plan.recipe, machine_id, err);
    if (rc < 0)
        return rc;
    return image_find(context.paths, spec->name, out, err);
}
