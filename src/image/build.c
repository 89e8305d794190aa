#include "image/build.h"

#include "image/bootstrap.h"
#include "sandbox/files.h"

#define IMAGE_BYTES (UINT64_C(32) << 30)

static int unpack(const struct machine *machine, int tarball_fd, struct error *err)
{
    struct start start = { TASK_UNPACK_ROOT, .user = span_of("root") };
    struct transfer transfer = { .input = { .has_fd = true, .fd = tarball_fd } };
    return transfer_run(machine, &start, &transfer, err);
}

static int install_packages(const struct machine *machine, const struct recipe *recipe,
                            struct error *err)
{
    struct bootstrap bootstrap;
    int rc = bootstrap_start(&bootstrap, recipe->packages, recipe->on_progress, err);
    if (rc < 0)
        return rc;

    int unpacked = unpack(machine, bootstrap.tarball_fd, err);
    rc = bootstrap_finish(&bootstrap, err);
    return rc < 0 ? rc : unpacked;
}

static int run_script(const struct machine *machine, const struct recipe *recipe, struct error *err)
{
    int rc = recipe->policy->len ? machine_set_policy(machine, recipe->policy, err) : 0;
    if (rc < 0)
        return rc;

    recipe->on_progress("running the set-up script...");
    auto_exec struct exec exec = NO_EXEC;
    struct exec_spec spec = { { TASK_SCRIPT, .user = span_of("root") }, recipe->script_timeout_ms };
    struct exec_input input = { recipe->script };
    rc = exec_run(machine, &spec, &input, &recipe->script_handler, &exec, err);
    if (rc < 0)
        return rc;
    if (exec.ending == ENDING_TIMED_OUT)
        return fail(err, ERR_GUEST_FAILED, "the set-up script timed out");

    int exit_code = ending_exit_code(exec.ending, exec.value);
    if (exit_code)
        return fail(err, ERR_GUEST_FAILED, "the set-up script failed with exit code %d", exit_code);
    return 0;
}

static bool starts_empty(const struct recipe *recipe)
{
    return recipe->tarball_fd >= 0 || recipe->packages;
}

static int create_disk(const struct paths *paths, const struct recipe *recipe,
                       struct locked_file *out, struct error *err)
{
    if (starts_empty(recipe))
        return draft_create(paths->disks_fd, out, err);

    auto_close int fd = image_open(paths, recipe->from_digest, err);
    return fd < 0 ? fd : draft_copy(fd, paths->disks_fd, out, err);
}

static int fill_disk(const struct paths *paths, const struct recipe *recipe,
                     const struct locked_file *disk, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    struct boot boot = { recipe->vcpus, recipe->memory_bytes };
    boot.format_bytes = starts_empty(recipe) ? IMAGE_BYTES : 0;
    int rc = machine_boot(paths, disk, NULL, boot, &machine, err);
    if (rc < 0)
        return rc;

    if (recipe->tarball_fd >= 0)
        rc = unpack(&machine, recipe->tarball_fd, err);
    else if (recipe->packages)
        rc = install_packages(&machine, recipe, err);
    if (rc == 0 && recipe->script.len)
        rc = run_script(&machine, recipe, err);
    if (rc < 0)
        return rc;

    recipe->on_progress("storing the image...");
    auto_close int freeze_fd = machine_freeze(&machine, err);
    /* Ended while it is frozen, so that what the script left running writes no more. */
    machine_end(&machine);
    return MIN(freeze_fd, 0);
}

int image_build(const struct paths *paths, const struct recipe *recipe, char machine_id[ID_SIZE],
                struct error *err)
{
    struct locked_file disk = NO_LOCKED_FILE;
    int rc = create_disk(paths, recipe, &disk, err);
    if (rc < 0)
        return rc;

    memcpy(machine_id, disk.id, ID_SIZE);
    rc = fill_disk(paths, recipe, &disk, err);
    if (rc == 0)
        rc = image_add(paths, recipe->name, disk.fd, err);
    draft_discard(paths->disks_fd, &disk);
    return rc;
}
