#include "image/build.h"

#include "image/bootstrap.h"
#include "image/limits.h"
#include "sandbox/files.h"
#include "sandbox/vmm/host.h"

enum {
    /* For a standard image's script, in units of the host's patience. */
    SCRIPT_PATIENCE = 20
};

static struct build_progress progress_of(const struct recipe *recipe)
{
    return (struct build_progress){ recipe->on_progress, recipe->progress_fd };
}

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
    int rc = bootstrap_start(&bootstrap, recipe->debian_suite, recipe->packages,
                             progress_of(recipe), err);
    if (rc < 0)
        return rc;

    int unpacked = unpack(machine, bootstrap.tarball_fd, err);
    rc = bootstrap_finish(&bootstrap, err);
    return rc < 0 ? rc : unpacked;
}

static int download_list(const struct recipe *recipe, const struct conda_package *packages,
                         struct conda_downloads *downloads, struct error *err)
{
    for (const struct conda_package *package = packages; package && package->file; package++) {
        build_progress_report(progress_of(recipe), "downloading %s...", package->file);
        int rc = conda_download(downloads, package, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int download(const struct recipe *recipe, struct conda_downloads *downloads, bool *lacks_uv,
                    struct error *err)
{
    const struct standard_image *standard = recipe->standard;
    int rc = download_list(recipe, standard->conda_packages, downloads, err);
    /* A host that reaches only a Debian mirror must still have sandboxes. */
    if (rc == ERR_TRANSFER_FAILED && standard->conda_packages == conda_uv) {
        build_progress_report(progress_of(recipe), "image %s will lack uv: %s", recipe->name,
                              err->message);
        *lacks_uv = true;
        return 0;
    }
    if (rc < 0)
        return rc;
    return download_list(recipe, standard->installer, downloads, err);
}

static int install_standard(const struct machine *machine, const struct recipe *recipe,
                            const struct conda_downloads *downloads, struct error *err)
{
    build_progress_report(progress_of(recipe), "setting up the tools of %s...",
                          recipe->standard->name);
    int rc = conda_copy_in(downloads, machine, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf words = { 0 };
    const char *const argv[] = { "bash", "-eo", "pipefail", "-c", recipe->standard->script };
    for (size_t i = 0; i < ARRAY_LEN(argv); i++)
        strings_add(&words, argv[i]);
    if (words.failed)
        return fail_memory(err);

    struct start start = { TASK_PROGRAM, .user = span_of("root"), .arguments = buf_span(&words) };
    struct transfer transfer = { .timeout_ms = SCRIPT_PATIENCE * host_patience_ms() };
    rc = transfer_run(machine, &start, &transfer, err);
    if (rc < 0)
        return fail(err, ERR_GUEST_FAILED, "cannot set up the tools of %s: %.300s",
                    recipe->standard->name, err->message);
    return 0;
}

static int run_script(const struct machine *machine, const struct recipe *recipe, struct error *err)
{
    int rc = recipe->policy->len ? machine_set_policy(machine, recipe->policy, err) : 0;
    if (rc < 0)
        return rc;

    build_progress_report(progress_of(recipe), "running the set-up script...");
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

/* Of two settings of one name, the last counts. */
static int add_start_command(const struct machine *machine, const struct recipe *recipe,
                             struct error *err)
{
    static const char arguments[] =
        "sh\0-c\0mkdir -p \"${0%/*}\" && cat >>\"$0\"\0" IMAGE_SETTINGS_FILE;
    auto_buf struct buf settings = { 0 };
    buf_printf(&settings, "start=%s%c", recipe->start, '\0');
    buf_printf(&settings, "ready=%s%c", recipe->ready ?: "", '\0');
    if (settings.failed)
        return fail_memory(err);

    struct start start = { .user = span_of("root"), .arguments = { arguments, sizeof(arguments) } };
    struct transfer transfer = { .input = { buf_span(&settings) } };
    int rc = transfer_run(machine, &start, &transfer, err);
    return rc < 0 ? fail(err, rc, "its start command cannot be stored: %s", err->message) : 0;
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
                     const struct conda_downloads *downloads, const struct locked_file *disk,
                     struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    struct boot boot = { recipe->vcpus, recipe->memory_bytes };
    boot.format_bytes = starts_empty(recipe) ? IMAGE_DISK_BYTES : 0;
    int rc = machine_boot(paths, disk, NULL, boot, &machine, err);
    if (rc < 0)
        return rc;

    if (recipe->tarball_fd >= 0)
        rc = unpack(&machine, recipe->tarball_fd, err);
    else if (recipe->packages)
        rc = install_packages(&machine, recipe, err);
    if (rc == 0 && recipe->standard)
        rc = install_standard(&machine, recipe, downloads, err);
    if (rc == 0 && recipe->script.len)
        rc = run_script(&machine, recipe, err);
    if (rc == 0 && recipe->start)
        rc = add_start_command(&machine, recipe, err);
    if (rc < 0)
        return rc;

    build_progress_report(progress_of(recipe), "storing the image...");
    auto_close int freeze_fd = machine_freeze(&machine, err);
    /* Ended while it is frozen, so that what the script left running writes no more. */
    machine_end(&machine);
    return MIN(freeze_fd, 0);
}

/* NULL if it is only made from one. */
static const struct standard_image *standard_of(const struct recipe *recipe)
{
    bool is_itself = recipe->standard && strcmp(recipe->standard->name, recipe->name) == 0;
    return is_itself ? recipe->standard : NULL;
}

int image_build(const struct paths *paths, const struct recipe *recipe, char machine_id[ID_SIZE],
                struct error *err)
{
    auto_with(conda_downloads_free) struct conda_downloads downloads = { 0 };
    bool lacks_uv = recipe->parent_lacks_uv;
    int rc = recipe->standard ? download(recipe, &downloads, &lacks_uv, err) : 0;
    if (rc < 0)
        return rc;

    struct locked_file disk = NO_LOCKED_FILE;
    rc = create_disk(paths, recipe, &disk, err);
    if (rc < 0)
        return rc;

    memcpy(machine_id, disk.id, ID_SIZE);
    rc = fill_disk(paths, recipe, &downloads, &disk, err);
    if (rc == 0)
        rc = standard_mark(disk.fd, standard_of(recipe), lacks_uv, err);
    if (rc == 0)
        rc = image_add(paths, recipe->name, disk.fd, err);
    draft_discard(paths->disks_fd, &disk);
    return rc;
}
