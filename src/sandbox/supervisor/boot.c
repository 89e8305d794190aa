/* Starts the VMM, from a template if it can, and sets the guest up. */
#include "base/helpers.h"
#include "base/locate.h"
#include "base/time.h"
#include "sandbox/disk.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/vmm/cgroup.h"
#include "sandbox/vmm/host.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>

enum {
    VMM_OWN_BYTES = 256 * 1024 * 1024,
    VMM_OWN_TASKS = 128
};

static int create_cgroup(int *procs_fd, struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    /* Twice the memory: a page that a clone is first to touch appears in the template too. */
    struct cgroup_limits limits = { boot->vcpus, 2 * boot->memory_bytes + VMM_OWN_BYTES,
                                    boot->vcpus + VMM_OWN_TASKS };
    char name[sizeof("cordon-") + sizeof(supervisor.name)];
    snprintf(name, sizeof(name), "cordon-%s", supervisor.name.text);
    return cgroup_create(SUPERVISOR_FOLDER, name, &limits, procs_fd, err);
}

static int prepare_disks(struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    struct stat image;
    /* See vmm/filter.c. */
    if (boot->has_image && (fstat(SUPERVISOR_IMAGE, &image) < 0 || image.st_mode & 0222))
        return fail(err, -EPERM, "its image's file is writable, and must have mode 0444 or less");
    return boot->format_bytes
               ? disk_format(SUPERVISOR_DISK, boot->format_bytes, !boot->has_image, err)
               : 0;
}

static int start_vmm(const struct paths *paths, char key[DIGEST_SIZE], struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    int rc = vmm_check(err);
    if (rc < 0)
        return rc;
    int has_kvm = host_uses_kvm(err);
    if (has_kvm < 0)
        return has_kvm;
    auto_close int kernel_fd = helper_open(HELPER_KERNEL, err);
    if (kernel_fd < 0)
        return kernel_fd;
    auto_close int initrd_fd = helper_open(HELPER_INITRD, err);
    if (initrd_fd < 0)
        return initrd_fd;
    auto_close int cgroup_fd = -1;
    rc = create_cgroup(&cgroup_fd, err);
    if (rc < 0)
        return rc;
    rc = prepare_disks(err);
    if (rc < 0)
        return rc;
    supervisor.has_kvm = has_kvm;
    struct vmm_config config = {
        .id = supervisor.name.text,
        .has_kvm = has_kvm,
        .vcpus = boot->vcpus,
        .memory_bytes = boot->memory_bytes,
        .cgroup_fd = cgroup_fd,
        .image_fd = boot->has_image ? SUPERVISOR_IMAGE : -1,
        .disk_fd = SUPERVISOR_DISK,
        .kernel_fd = kernel_fd,
        .initrd_fd = initrd_fd,
        .memory_fd = -1,
        .state_fd = -1,
    };
    if (!vmm_driver()->save || setting("CORDON_COLD_BOOT")) {
        rc = vmm_start(&supervisor.vmm, &config, err);
        return rc < 0 ? rc : vmm_await_banner(&supervisor.vmm, err);
    }
    rc = template_use(paths, &config, key, err);
    if (rc == 0)
        rc = vmm_start(&supervisor.vmm, &config, err);
    close_fd(&config.state_fd);
    return rc;
}

static int set_up_guest(struct error *err)
{
    char seed[GUEST_SEED_BYTES];
    if (getentropy(seed, sizeof(seed)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    auto_buf struct buf body = { 0 };
    buf_add_u8(&body, supervisor.boot.has_image);
    buf_add_u64(&body, clock_us(CLOCK_REALTIME));
    buf_add(&body, seed, sizeof(seed));
    return body.failed ? fail_memory(err)
                       : guest_ask_and_wait(REQUEST_SET_UP, buf_span(&body), err);
}

static void on_warm_up_reply(void *is_over, const struct reply *reply)
{
    *(bool *)is_over = reply->is_last;
}

static void on_warm_up_overdue(int fd, short events, void *data)
{
    supervisor_lose_guest(-ETIMEDOUT, "the guest did not finish its first command");
}

/* The first command is many times slower than the next, whether or not the image has `true`. */
static void warm_up(void)
{
    static bool is_over;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, 0);
    start_encode(&body, &(struct start){ .arguments = { "true", sizeof("true") } });
    struct event *deadline = timer_new(on_warm_up_overdue, NULL);
    timer_set(deadline, host_patience_ms());
    if (call_open(supervisor.channel, REQUEST_START, buf_span(&body), on_warm_up_reply, NULL,
                  &is_over))
        while (!is_over && !supervisor.guest_is_lost)
            event_base_loop(supervisor.loop, EVLOOP_ONCE);
    event_free(deadline);

    /* So is the first waking. */
    struct error ignored;
    guest_wake();
    if (guest_ask_and_wait(REQUEST_PING, span_of(""), &ignored) == 0)
        guest_pause();
}

bool boot_machine(void)
{
    auto_paths struct paths paths;
    struct error err;
    char key[DIGEST_SIZE] = "";
    int rc = paths_open(&paths, &err);
    if (rc == 0)
        rc = start_vmm(&paths, key, &err);
    egress.logs_fd = take_fd(&paths.logs_fd);
    if (rc == 0)
        rc = guest_connect(&err);
    if (rc == 0)
        rc = gateway_await_guest(&err);
    if (rc == 0)
        rc = set_up_guest(&err);
    if (rc == 0 && supervisor.boot.is_warm)
        warm_up();
    if (rc == 0)
        return !supervisor.is_ending;

    /* If the template is to blame, the next start saves a new one. */
    if (key[0] && rc != -EREMOTE)
        unlinkat(paths.templates_fd, key, 0);
    supervisor_end(FAILURE_OURS, "%s", err.message);
    /* A disk can also be bad enough to crash or hang the guest that mounts it. */
    bool is_guests_doing =
        rc == -EREMOTE || supervisor.loss_code == -EPIPE || supervisor.loss_code == -ETIMEDOUT;
    if (supervisor.link && is_guests_doing && !supervisor.boot.format_bytes)
        supervisor.failure = FAILURE_BAD_DISK;
    return false;
}
