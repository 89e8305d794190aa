/* Starts the VMM, from a template if it can, and sets the guest up. */
#include "sandbox/supervisor/boot.h"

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

static struct buf notices;

void boot_add_notice(const char *text)
{
    buf_printf(&notices, "%s%s", notices.len ? "; " : "", text);
}

struct span boot_notices(void)
{
    return buf_span(&notices);
}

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

/* The caller closes the descriptors of the kernel, the initrd and the cgroup, even on failure. */
static int prepare(struct vmm_config *config, struct error *err)
{
    int rc = vmm_check(err);
    if (rc < 0)
        return rc;
    int has_kvm = host_uses_kvm(err);
    if (has_kvm < 0)
        return has_kvm;
    supervisor.has_kvm = config->has_kvm = has_kvm;

    config->kernel_fd = helper_open(HELPER_KERNEL, err);
    if (config->kernel_fd < 0)
        return config->kernel_fd;
    config->initrd_fd = helper_open(HELPER_INITRD, err);
    if (config->initrd_fd < 0)
        return config->initrd_fd;
    rc = create_cgroup(&config->cgroup_fd, err);
    if (rc < 0)
        return rc;
    return prepare_disks(err);
}

static int set_up_guest(struct error *err)
{
    int rc = guest_connect(err);
    if (rc < 0)
        return rc;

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

static int boot_cold(const struct vmm_config *config, struct error *err)
{
    int rc = vmm_start(&supervisor.vmm, config, err);
    if (rc < 0)
        return rc;
    rc = vmm_await_banner(&supervisor.vmm, err);
    if (rc < 0)
        return rc;
    return set_up_guest(err);
}

static int boot_clone(const struct paths *paths, struct vmm_config *config, char key[DIGEST_SIZE],
                      struct error *err)
{
    int rc = template_use(paths, config, key, err);
    if (rc < 0)
        return rc;
    rc = vmm_start(&supervisor.vmm, config, err);
    close_fd(&config->state_fd);
    if (rc < 0)
        return rc;
    return set_up_guest(err);
}

/* Not if the guest itself has refused its disk, or if someone has asked the machine to end. */
static bool is_worth_booting_cold(int rc)
{
    if (rc == -EREMOTE)
        return false;
    if (!supervisor.is_ending)
        return true;
    return supervisor.loss_code != 0 &&
           strcmp(supervisor.reason.message, supervisor.loss.message) == 0;
}

static void discard_clone(struct vmm_config *clone)
{
    guest_disconnect();
    vmm_free(&supervisor.vmm);
    template_release(clone);
    supervisor.vmm = NO_VMM;
    supervisor.is_ending = false;
    supervisor.guest_is_lost = false;
    supervisor.loss_code = 0;
}

/* A bad disk can look like a bad template, so the template is blamed only if a cold boot works. */
static int boot_clone_or_cold(const struct paths *paths, const struct vmm_config *config,
                              struct error *err)
{
    struct vmm_config clone = *config;
    char key[DIGEST_SIZE] = "";
    int rc = boot_clone(paths, &clone, key, err);
    if (rc == 0 || !is_worth_booting_cold(rc))
        return rc;

    struct error cause = *err;
    discard_clone(&clone);
    rc = boot_cold(config, err);
    if (rc < 0)
        return rc;

    if (key[0])
        template_reject(paths, key, cause.message);
    error_format(&cause, 0, "booted cold, since no template could be restored: %s", cause.message);
    boot_add_notice(cause.message);
    return 0;
}

static int start_guest(const struct paths *paths, struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    struct vmm_config config = {
        .id = supervisor.name.text,
        .vcpus = boot->vcpus,
        .memory_bytes = boot->memory_bytes,
        .cgroup_fd = -1,
        .image_fd = boot->has_image ? SUPERVISOR_IMAGE : -1,
        .disk_fd = SUPERVISOR_DISK,
        .kernel_fd = -1,
        .initrd_fd = -1,
        .memory_fd = -1,
        .state_fd = -1,
    };
    bool uses_templates = vmm_driver()->save && !setting("CORDON_COLD_BOOT");
    int rc = prepare(&config, err);
    if (rc == 0)
        rc = uses_templates ? boot_clone_or_cold(paths, &config, err) : boot_cold(&config, err);
    close_fd(&config.kernel_fd);
    close_fd(&config.initrd_fd);
    close_fd(&config.cgroup_fd);
    return rc;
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
    int rc = paths_open(&paths, &err);
    if (rc == 0)
        rc = start_guest(&paths, &err);
    egress.logs_fd = take_fd(&paths.logs_fd);
    if (rc == 0)
        rc = gateway_await_guest(&err);
    if (rc == 0 && supervisor.boot.is_warm)
        warm_up();
    if (rc == 0)
        return !supervisor.is_ending;

    supervisor_end(FAILURE_OURS, "%s", err.message);
    /* A disk can also be bad enough to crash or hang the guest that mounts it. */
    bool is_guests_doing =
        rc == -EREMOTE || supervisor.loss_code == -EPIPE || supervisor.loss_code == -ETIMEDOUT;
    if (supervisor.link && is_guests_doing && !supervisor.boot.format_bytes)
        supervisor.failure = FAILURE_BAD_DISK;
    return false;
}
