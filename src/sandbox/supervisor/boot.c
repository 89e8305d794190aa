/*
 * Starts the guest in the first way that works: from its own saved memory, from the template of its
 * image if its disk is new, from the template of a booted kernel, or by a cold boot.
 */
#include "sandbox/supervisor/boot.h"

#include "base/folder.h"
#include "base/helpers.h"
#include "base/locate.h"
#include "sandbox/disk.h"
#include "sandbox/supervisor/drives.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/supervisor/fingerprint.h"
#include "sandbox/supervisor/start_command.h"
#include "sandbox/supervisor/suspension.h"
#include "sandbox/supervisor/template.h"
#include "sandbox/vmm/cgroup.h"
#include "sandbox/vmm/host.h"

#include <errno.h>
#include <stdio.h>

enum {
    VMM_OWN_BYTES = 256 * 1024 * 1024,
    VMM_OWN_TASKS = 128
};

static struct buf notices;
static struct error memory_loss;
static uint8_t kind = BOOTED_FROM_FILES;

void boot_add_notice(const char *text)
{
    buf_printf(&notices, "%s%s", notices.len ? "; " : "", text);
}

void boot_encode_report(struct buf *out)
{
    boot_report_encode(
        out, &(struct boot_report){ kind, buf_span(&notices), span_of(memory_loss.message) });
}

static int create_cgroup(int *procs_fd, struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    /* Twice the memory: a page that a guest writes may also be in the cache of its saved memory. */
    struct cgroup_limits limits = { boot->vcpus, 2 * boot->memory_bytes + VMM_OWN_BYTES,
                                    boot->vcpus + VMM_OWN_TASKS };
    char name[sizeof("cordon-") + sizeof(supervisor.name)];
    snprintf(name, sizeof(name), "cordon-%s", supervisor.name.text);
    return cgroup_create(SUPERVISOR_FOLDER, name, &limits, procs_fd, err);
}

static void plan_window(void)
{
    const struct boot *boot = &supervisor.boot;
    struct image_window *window = &supervisor.config.window;
    image_window_free(window);
    if (boot->has_image && boot->shares_image && vmm_driver()->has_windows)
        image_window_plan(SUPERVISOR_IMAGE, boot->memory_bytes, window);
}

static int configure(const struct paths *paths, struct error *err)
{
    struct vmm_config *config = &supervisor.config;
    int rc = vmm_check(err);
    if (rc < 0)
        return rc;

    int has_kvm = host_uses_kvm(err);
    if (has_kvm < 0)
        return has_kvm;

    config->has_kvm = has_kvm;
    config->kernel_fd = helper_open(HELPER_KERNEL, err);
    if (config->kernel_fd < 0)
        return config->kernel_fd;

    config->initrd_fd = helper_open(HELPER_INITRD, err);
    if (config->initrd_fd < 0)
        return config->initrd_fd;

    rc = create_cgroup(&config->cgroup_fd, err);
    if (rc == 0)
        rc = drives_open(paths, err);
    if (rc < 0)
        return rc;

    plan_window();
    return fingerprint_take(config, &supervisor.fingerprint, err);
}

static int set_up_guest(const struct paths *paths, struct error *err)
{
    int rc = wake_give_up(paths, err);
    if (rc == 0)
        rc = guest_connect(err);
    if (rc < 0)
        return rc;

    auto_buf struct buf body = { 0 };
    auto_buf struct buf scripts = { 0 };
    buf_add_u8(&body, supervisor.boot.has_image);
    rc = guest_encode_renewal(&body, err);
    image_window_encode(&supervisor.config.window, &body);
    if (rc == 0)
        rc = guest_ask_for_result(REQUEST_SET_UP, buf_span(&body), &scripts, err);
    if (rc < 0)
        return rc;

    start_command_decode(&(struct reader){ buf_span(&scripts) });
    return gateway_await_guest(err);
}

/* It is the last resort, so it depends on as little as it can, and has no window. */
static int boot_cold(const struct paths *paths, struct error *err)
{
    image_window_free(&supervisor.config.window);
    int rc = vmm_start(&supervisor.vmm, &supervisor.config, err);
    if (rc == 0)
        rc = vmm_await_banner(&supervisor.vmm, err);
    if (rc < 0)
        return rc;

    return set_up_guest(paths, err);
}

static int boot_clone(const struct paths *paths, char key[DIGEST_SIZE], struct error *err)
{
    auto_with(saved_machine_close) struct saved_machine saved = NO_SAVED_MACHINE;
    int rc = template_open(paths, key, &saved, err);
    if (rc == 0)
        rc = suspension_load(&saved, err);
    if (rc == 0)
        rc = supervisor.vmm.driver->set_halted(&supervisor.vmm, false, err);
    if (rc < 0)
        return rc;

    return set_up_guest(paths, err);
}

/* Not if the guest itself has refused its disk, or if someone has asked the machine to end. */
static bool is_worth_another_attempt(int rc)
{
    if (rc == -EREMOTE)
        return false;
    if (!supervisor.is_ending)
        return true;
    return supervisor.loss_code != 0 &&
           strcmp(supervisor.reason.message, supervisor.loss.message) == 0;
}

/* After a start that has failed with `rc`: makes room for another. False if none is wanted. */
static bool discard_attempt(int rc)
{
    if (!is_worth_another_attempt(rc))
        return false;

    commands_forget();
    gateway_forget();
    guest_disconnect();
    vmm_free(&supervisor.vmm);
    saved_memory_close(&supervisor.source);
    plan_window();
    supervisor.vmm = NO_VMM;
    supervisor.is_halted = supervisor.is_suspended = false;
    supervisor.is_ending = supervisor.guest_is_lost = false;
    supervisor.loss_code = 0;
    return true;
}

/* A bad disk can look like a bad template, so the template is blamed only if a cold boot works. */
static int boot_clone_or_cold(const struct paths *paths, struct error *err)
{
    char key[DIGEST_SIZE] = "";
    int rc = boot_clone(paths, key, err);
    if (rc == 0 || !discard_attempt(rc))
        return rc;

    struct error cause = *err;
    rc = boot_cold(paths, err);
    if (rc < 0)
        return rc;

    if (key[0])
        template_reject(paths, key, cause.message);
    error_format(&cause, 0, "booted cold, since no template could be restored: %s", cause.message);
    boot_add_notice(cause.message);
    return 0;
}

static bool uses_templates(void)
{
    return vmm_driver()->has_templates && !setting("CORDON_COLD_BOOT");
}

static int boot_from_files(const struct paths *paths, struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    int rc = boot->format_bytes
                 ? disk_format(SUPERVISOR_DISK, boot->format_bytes, !boot->has_image, err)
                 : 0;
    if (rc < 0)
        return rc;

    return uses_templates() ? boot_clone_or_cold(paths, err) : boot_cold(paths, err);
}

/* The first command is many times slower than the next, whether or not the image has `true`. */
static void run_first_command(void)
{
    if (guest_run((struct span){ "true", sizeof("true") }, host_deadline_us(1)) == -ETIMEDOUT)
        supervisor_lose_guest(-ETIMEDOUT, "the guest did not finish its first command");
}

/* `lock_fd` is given up as soon as others can use the template too. */
static int restore_image_template(const struct paths *paths, const char *key, int *lock_fd,
                                  struct error *err)
{
    auto_with(saved_machine_close) struct saved_machine saved = NO_SAVED_MACHINE;
    int rc = image_template_open(paths, key, &saved, err);
    if (rc < 0)
        return rc;

    close_fd(lock_fd);
    rc = suspension_load(&saved, err);
    if (rc == 0)
        rc = suspension_restore(&saved, false, err);
    if (rc == 0)
        guest_wake();
    return rc;
}

static int boot_fresh(const struct paths *paths, struct error *err)
{
    char key[DIGEST_SIZE];
    auto_close int lock_fd = image_template_lock(paths, key, err);
    if (lock_fd < 0)
        return boot_from_files(paths, err);

    int rc = restore_image_template(paths, key, &lock_fd, err);
    if (rc == 0 || !discard_attempt(rc))
        return rc;

    folder_remove(paths->templates_fd, key);
    if (ftruncate(SUPERVISOR_DISK, 0) < 0)
        return fail_errno(err, -errno, "cannot create a disk");

    rc = boot_from_files(paths, err);
    /* A guest that has booted cold shares nothing with others. */
    if (rc < 0 || lock_fd < 0 || supervisor.source.own_fd < 0)
        return rc;
    /* The image's programs could read a volume, and leave its bytes for other tenants. */
    if (supervisor.boot.mount_count)
        return 0;

    run_first_command();
    image_template_save(paths, key);
    return 0;
}

/* The owner of an older disk may have broken the service, and must be able to mend it. */
static int start_service(struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    int rc = boot->runs_service ? start_command_run(err) : 0;
    if (rc > 0)
        kind = BOOTED_WITH_SERVICE;
    if (rc >= 0 || supervisor.is_ending)
        return MIN(rc, 0);

    if (boot->needs_service)
        supervisor_end(FAILURE_BAD_IMAGE, "%s", err->message);
    else
        boot_add_notice(err->message);
    return 0;
}

/* Any other cause may quote the VMM, and is for the server's log. */
static void hide_host_fault(int rc)
{
    if (rc == ERR_VERSION || rc == ERR_DAMAGED || rc == ERR_FORBIDDEN)
        return;

    boot_add_notice(memory_loss.message);
    error_format(&memory_loss, 0, "it could not be restored");
}

static bool mount_volumes(void)
{
    struct error err;
    if (drives_mount_volumes(&err) < 0)
        supervisor_end(FAILURE_BAD_IMAGE, "%s", err.message);
    return !supervisor.is_ending;
}

static int start_guest(const struct paths *paths, struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    int rc = configure(paths, err);
    if (rc < 0)
        return rc;

    rc = wake_machine(paths, &memory_loss);
    if (rc > 0) {
        kind = BOOTED_FROM_MEMORY;
        memory_loss.message[0] = '\0';
        mount_volumes();
        return 0;
    }
    if (rc < 0 && boot->tenant[0])
        hide_host_fault(rc);
    /* Whatever a restored guest has said, its files may still boot. */
    if (rc < 0 && !discard_attempt(0))
        return fail(err, rc, "%s", memory_loss.message);

    bool is_fresh = boot->format_bytes && boot->has_image && uses_templates();
    rc = is_fresh ? boot_fresh(paths, err) : boot_from_files(paths, err);
    if (rc < 0)
        return rc;

    /* In this order, or a service could write to a folder that a volume then covers. */
    return mount_volumes() ? start_service(err) : 0;
}

static void warm_up(void)
{
    run_first_command();
    /* The first waking is slow too. */
    struct error ignored;
    guest_wake();
    if (guest_ask_and_wait(REQUEST_PING, span_of(""), &ignored) == 0)
        guest_halt();
}

static void finish_boot(void)
{
    struct vmm_config *config = &supervisor.config;
    close_fd(&config->kernel_fd);
    close_fd(&config->initrd_fd);
    close_fd(&config->cgroup_fd);
    if (supervisor.boot.is_warm && !supervisor.is_ending)
        warm_up();
}

bool boot_machine(void)
{
    const struct boot *boot = &supervisor.boot;
    supervisor.source = NO_SAVED_MEMORY;
    supervisor.config = (struct vmm_config){
        .id = supervisor.name.text,
        .vcpus = boot->vcpus,
        .memory_bytes = boot->memory_bytes,
        .cgroup_fd = -1,
        .drives = { [0 ... DRIVE_COUNT - 1] = NO_DRIVE },
        .kernel_fd = -1,
        .initrd_fd = -1,
        .state_fd = -1,
    };
    auto_paths struct paths paths;
    struct error err;
    int rc = paths_open(&paths, &err);
    egress.logs_fd = take_fd(&paths.logs_fd);
    if (rc == 0)
        rc = start_guest(&paths, &err);
    if (rc == 0) {
        finish_boot();
        return !supervisor.is_ending;
    }
    supervisor_end(FAILURE_OURS, "%s", err.message);
    /* A disk can also be bad enough to crash or hang the guest that mounts it. */
    bool is_guests_doing =
        rc == -EREMOTE || supervisor.loss_code == -EPIPE || supervisor.loss_code == -ETIMEDOUT;
    if (supervisor.link && is_guests_doing && !boot->format_bytes)
        supervisor.failure = FAILURE_BAD_DISK;
    return false;
}
