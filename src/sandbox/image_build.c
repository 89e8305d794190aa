#include "sandbox/image_build.h"

#include "base/io.h"
#include "sandbox/bootstrap.h"
#include "sandbox/disk.h"
#include "sandbox/network.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#define IMAGE_BYTES (UINT64_C(32) << 30)

static int unpack(const struct machine *machine, int tarball_fd, struct error *err)
{
    struct start start = { TASK_UNPACK_ROOT, .user = span_of("root") };
    return session_run_task(machine, &start, tarball_fd, -1, NULL, err);
}

static int install_packages(const struct machine *machine, const struct recipe *recipe,
                            struct error *err)
{
    struct bootstrap bootstrap;
    int rc = bootstrap_start(&bootstrap, recipe->packages, recipe->on_progress, err);
    if (rc < 0)
        return rc;
    rc = unpack(machine, bootstrap.tarball_fd, err);
    return bootstrap_finish(&bootstrap, err) ?: rc;
}

static int run_script(const struct machine *machine, const struct recipe *recipe, struct error *err)
{
    auto_close int fd = memfd_create("script", MFD_CLOEXEC);
    if (io_write(fd, recipe->script) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return fail(err, -ENOMEM, "out of memory");

    recipe->on_progress("running the set-up script...");
    struct session session = {
        { TASK_SCRIPT, .user = span_of("root") },
        .timeout_ms = recipe->script_timeout_ms,
        .input_fd = fd,
        .on_output = recipe->on_script_output,
        .data = recipe->output_data,
    };
    int rc = session_run(machine, &session, err);
    int code = ending_exit_code(session.ending, session.value);
    if (rc == 0 && session.ending == ENDING_TIMED_OUT)
        return fail(err, -ETIMEDOUT, "the set-up script timed out");
    return rc == 0 && code ? fail(err, -EIO, "the set-up script failed with exit code %d", code)
                           : rc;
}

static int copy_parent(const struct places *places, const struct recipe *recipe, struct claim *disk,
                       struct error *err)
{
    struct image parent;
    int rc = image_ensure(places, recipe->from, recipe->on_progress, &parent, err);
    auto_close int fd = rc < 0 ? rc : image_open(places, parent.digest, err);
    return fd < 0 ? fd : disk_copy(fd, places->disks_fd, disk, err);
}

static int fill(const struct places *places, const struct recipe *recipe, const struct claim *disk,
                bool is_empty, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    auto_exchange struct exchange freeze = NO_EXCHANGE;
    struct boot boot = { recipe->vcpus, recipe->memory_bytes, is_empty ? IMAGE_BYTES : 0 };
    int rc = machine_launch(places, disk, -1, &boot, &machine, err) ?: machine_await(&machine, err);
    if (rc == 0 && is_empty)
        rc = recipe->tarball_fd >= 0 ? unpack(&machine, recipe->tarball_fd, err)
                                     : install_packages(&machine, recipe, err);
    if (rc == 0 && recipe->script.len)
        rc = (recipe->network ? network_apply(&machine, recipe->network, err) : 0)
                 ?: run_script(&machine, recipe, err);
    if (rc < 0 && recipe->on_failure) {
        machine_end(&machine, NULL);
        recipe->on_failure(places, disk->id);
    }
    if (rc < 0)
        return rc;
    recipe->on_progress("storing the image...");
    if ((rc = exchange_ask(&freeze, &machine, ASK_FREEZE, NULL, err)) < 0)
        return rc;
    /* Ended while it is frozen, so that what the script left running writes no more. */
    machine_end(&machine, NULL);
    return 0;
}

int image_build(const struct places *places, const struct recipe *recipe, struct error *err)
{
    struct claim disk = NO_CLAIM;
    bool is_empty = recipe->tarball_fd >= 0 || recipe->packages;
    int rc = is_empty ? claim_new_file(places->disks_fd, &disk, err)
                      : copy_parent(places, recipe, &disk, err);
    if (rc == 0)
        rc = fill(places, recipe, &disk, is_empty, err)
                 ?: image_add(places, recipe->name, disk.fd, err);
    claim_drop(places, places->disks_fd, &disk);
    return rc;
}

int image_ensure(const struct places *places, const char *name,
                 void (*on_progress)(const char *text), struct image *out, struct error *err)
{
    struct recipe recipe = { name,
                             -1,
                             bootstrap_packages(name),
                             .vcpus = DEFAULT_VCPUS,
                             .memory_bytes = DEFAULT_MEMORY_BYTES,
                             .on_progress = on_progress };
    int rc = image_find(places, name, out, err);
    if (rc != -ENOENT || !recipe.packages)
        return rc;
    char notice[160];
    snprintf(notice, sizeof(notice), "building image %s, which takes a few minutes, once", name);
    on_progress(notice);
    auto_close int lock_fd = lock_name(places, places->cache_fd, name, err);
    if (lock_fd < 0 || image_find(places, name, out, err) == 0)
        return MIN(lock_fd, 0);
    return image_build(places, &recipe, err) ?: image_find(places, name, out, err);
}
