#include "service/images/build.h"

#include "sandbox/network.h"
#include "service/context.h"

static struct recipe recipe_new(const struct context *context, const char *name)
{
    return (struct recipe){ .name = name,
                            .tarball_fd = -1,
                            .vcpus = DEFAULT_VCPUS,
                            .memory_bytes = DEFAULT_MEMORY_BYTES,
                            .on_progress = image_progress(context) };
}

struct recipe image_recipe_standard(const struct context *context,
                                    const struct standard_image *standard)
{
    struct recipe recipe = recipe_new(context, standard->name);
    recipe.standard = standard;
    recipe.debian_suite = standard->debian_suite;
    recipe.packages = standard->debian_packages;
    return recipe;
}

/* NULL unless it is made of Debian's packages, as base and full are. */
static const struct standard_image *find_debian_image(const char *name)
{
    const struct standard_image *standard = standard_find(name);
    return standard && standard->debian_packages ? standard : NULL;
}

static bool has_changes(const struct image_spec *spec)
{
    return spec->tarball_fd >= 0 || spec->packages.len || spec->script.len || spec->start;
}

/* An operator's image may take the name of any other standard one, as it could in 0.1.0. */
static int check_spec(const struct image_spec *spec, struct error *err)
{
    bool is_renewal = standard_find(spec->name) && !has_changes(spec) && !spec->from;
    if (!is_renewal && find_debian_image(spec->name))
        return fail(err, ERR_INVALID, "%s is one of Cordon's own images: choose another name",
                    spec->name);
    if (!is_renewal && !has_changes(spec))
        return fail(err, ERR_INVALID,
                    "give --package, --setup or --start, or there is nothing to build");
    if (spec->packages.len && !find_debian_image(spec->from ?: DEFAULT_IMAGE))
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
    if (spec->ready && !spec->start)
        return fail(err, ERR_INVALID, "a readiness check needs a start command");
    if (span_of(spec->start).len > MAX_START_COMMAND_BYTES ||
        span_of(spec->ready).len > MAX_START_COMMAND_BYTES)
        return fail(err, ERR_INVALID, "a start command or a readiness check has up to %d bytes",
                    MAX_START_COMMAND_BYTES);

    recipe->start = spec->start;
    recipe->ready = spec->ready;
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
        recipe->standard = find_debian_image(spec->from ?: DEFAULT_IMAGE);
        recipe->debian_suite = recipe->standard->debian_suite;
        buf_add_str(&plan->packages, recipe->standard->debian_packages);
        buf_add_span(&plan->packages, spec->packages);
        recipe->packages = plan->packages.data;
        return plan->packages.failed ? fail_memory(err) : 0;
    }
    if (recipe->tarball_fd >= 0 || recipe->standard)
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
    if (!has_changes(spec))
        plan.recipe = image_recipe_standard(&context, standard_find(spec->name));
    rc = plan_script(spec, &plan, err);
    if (rc < 0)
        return rc;

    rc = context_check_host(&context, true, err);
    if (rc < 0)
        return rc;

    rc = plan_files(&context, spec, &plan, err);
    if (rc < 0)
        return rc;

    if (has_changes(spec))
        rc = image_build(context.paths, &plan.recipe, machine_id, err);
    else
        rc = image_rebuild_standard(&context, &plan.recipe, err);
    if (rc < 0)
        return rc;
    return image_find(context.paths, spec->name, out, err);
}
