/* What the drivers share: finding a VMM, asking its version, and planning its jail. */
#include "base/io.h"
#include "base/locate.h"
#include "base/text.h"
#include "base/time.h"
#include "blobs/layers.h"
#include "blobs/sparse.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/vmm.h"

#include <poll.h>

enum {
    MAX_VERSION_BYTES = 1024,
    /* Room for the kernel, which bubblewrap writes under the same limit. */
    MIN_FILE_LIMIT_BYTES = 128 * 1024 * 1024
};

int vmm_locate(const char *variable, const char *usual_name, char **program, struct error *err)
{
    const char *name = setting(variable) ?: usual_name;
    auto_free char *found = NULL;
    if (locate_program(name, &found) < 0 || !(*program = realpath(found, NULL)))
        return fail(err, -ENOENT, "%s is not installed (see cordon doctor)", name);
    return 0;
}

/* False if it has not ended in time. */
static bool read_output(int fd, struct buf *out)
{
    uint64_t deadline_us = host_deadline_us(1);
    char bytes[MAX_VERSION_BYTES];
    for (ssize_t count = 1; count && out->len < sizeof(bytes);) {
        if (io_wait(fd, POLLIN, deadline_us) < 0)
            return false;
        count = read(fd, bytes, sizeof(bytes));
        buf_add(out, bytes, (size_t)MAX(count, 0));
    }
    return true;
}

int vmm_ask_version(const struct vmm_driver *driver, struct buf *version, struct error *err)
{
    auto_free char *program = NULL;
    auto_words struct words arguments = { 0 };
    words_add(&arguments, "--version");
    struct jail jail = NO_JAIL;
    int rc = driver->locate(&program, err);
    if (rc == 0)
        rc = jail_start(&jail,
                        &(struct jail_plan){ "probe", program, &arguments, .kernel_fd = -1,
                                             .initrd_fd = -1, .cgroup_fd = -1 },
                        err);
    /* It has little to do, so on a busy host it may have done it. Its exit code tells. */
    if (jail.has_ended_early)
        rc = 0;
    auto_close int output_fd = jail.output_fd;
    if (output_fd >= 0 && !read_output(output_fd, version)) {
        jail_stop(&jail);
        return fail(err, -ETIMEDOUT, "%s --version did not end in time (see CORDON_GUEST_TIMEOUT)",
                    program);
    }
    if (jail_stop(&jail) != 0 && version->len)
        return fail(err, -EIO, "%.*s%s", SPAN_ARGS(text_trim_end(buf_span(version))),
                    jail_advice(buf_span(version)));
    buf_truncate(version, strcspn(buf_span(version).data, "\n"));
    return rc;
}

uint64_t vmm_memory_span(const struct vmm_config *config)
{
    uint64_t size_bytes = config->memory_bytes + config->window.size_bytes;
    uint64_t chunk_bytes = memory_chunk_bytes(size_bytes);
    return (size_bytes + chunk_bytes - 1) / chunk_bytes * chunk_bytes;
}

static uint64_t largest_file_bytes(const struct vmm_config *config)
{
    uint64_t largest = config->kernel_fd < 0 ? 0 : MIN_FILE_LIMIT_BYTES;
    for (const struct vmm_drive *drive = config->drives; drive < config->drives + DRIVE_COUNT;
         drive++) {
        if (drive->base_fd >= 0)
            largest = MAX(largest, layer_max_bytes(sparse_size(drive->base_fd)));
        else if (!drive->is_read_only)
            largest = MAX(largest, sparse_size(drive->fd));
    }
    return largest;
}

struct jail_plan vmm_plan(const struct vmm_config *config, const char *program,
                          const struct words *arguments)
{
    return (struct jail_plan){
        .id = config->id,
        .program = program,
        .arguments = arguments,
        .kernel_fd = config->kernel_fd,
        .initrd_fd = config->initrd_fd,
        .cgroup_fd = config->cgroup_fd,
        .has_kvm = config->has_kvm,
        .max_file_bytes = largest_file_bytes(config),
    };
}

int vmm_wait_to_retry(struct vmm *vmm, uint64_t us, uint64_t deadline_us, const char *task,
                      struct error *err)
{
    vmm_read_output(vmm);
    if (monotonic_us() >= deadline_us)
        return fail(err, -ETIMEDOUT, "the VMM did not %s in time (see CORDON_GUEST_TIMEOUT)", task);
    return io_wait(vmm->jail.pidfd, POLLIN, monotonic_us() + us) == -ETIMEDOUT
               ? 0
               : fail(err, -EPIPE, "the VMM ended before it could %s", task);
}
