/*
 * The driver for Firecracker. It is written from Firecracker's documents and source, and has only
 * ever run against the stand-in in tests/. docs/internals/firecracker.md lists what it assumes.
 *
 * Firecracker binds its sockets and opens its disks by path. The sockets go in a folder that only
 * its jail has, and the disks' paths are those of descriptors, so it sees no folder of the user's.
 */
#include "base/folder.h"
#include "base/io.h"
#include "base/memory_file.h"
#include "base/text.h"
#include "channel/link.h"
#include "protocol/egress.h"
#include "sandbox/vmm/firecracker_api.h"
#include "sandbox/vmm/firecracker_cpu.h"
#include "sandbox/vmm/firecracker_drives.h"
#include "sandbox/vmm/firecracker_snapshot.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/kvm.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>

#define OLDEST_VERSION "1.12"
#define OLDEST_REPORTING_VERSION "1.14"
#define ID "cordon"

/* Firecracker ends at a reset through the keyboard controller, and has little else of one. */
#define KERNEL_LINE                                                                                \
    GUEST_KERNEL_LINE " reboot=k i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce"

enum {
    GUEST_CID = 3,
    POLL_EVERY_US = 1000,
    EXIT_BAD_SYSCALL = 148,
    MAX_QUOTE_BYTES = 350
};

static int firecracker_locate(char **program, struct error *err)
{
    return vmm_locate(firecracker_driver.variable, "firecracker", program, err);
}

static int firecracker_probe(struct buf *version, struct error *err)
{
    int rc = vmm_ask_version(&firecracker_driver, version, err);
    if (rc < 0)
        return rc;
    const char *text = buf_span(version).data;
    if (!span_starts(buf_span(version), VERSION_PREFIX "1.") ||
        !FIRECRACKER_IS_AT_LEAST(version, OLDEST_VERSION))
        return fail(err, -ENOTSUP,
                    "this version of Firecracker is not supported: Cordon needs " OLDEST_VERSION
                    " or a later 1.x, and it says \"%.100s\"",
                    text);
    return 0;
}

/* `fds` gets what Firecracker has, each at its number. */
static void list_fds(const struct firecracker *firecracker, const struct vmm_config *config,
                     int blank_fd, int fds[FIRECRACKER_FD_END])
{
    for (int slot = 0; slot < DRIVE_COUNT; slot++) {
        int fd = config->drives[slot].fd;
        fds[FD_FIRST_DRIVE + slot] = fd < 0 ? blank_fd : fd;
    }
    fds[FD_SCRATCH_STATE] = firecracker->scratch_state_fd;
    fds[FD_SCRATCH_MEMORY] = firecracker->scratch_memory_fd;
    fds[FD_SAVED_MEMORY] = config->memory ? config->memory->own_fd : -1;
}

static int spawn(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    auto_free char *program = NULL;
    auto_words struct words arguments = { 0 };
    int rc = firecracker_locate(&program, err), console[2];
    if (rc < 0)
        return rc;
    /* It writes a byte at a time and drops what does not fit, and a socket would hold only 278. */
    if (pipe2(console, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(err, -errno, "cannot start Firecracker");
    vmm->console_fd = console[0];
    auto_close int console_fd = console[1];
    /* With no option about seccomp, it adds its own filters. */
    words_add_all(&arguments,
                  "--api-sock " JAIL_SOCKETS "/" API_SOCKET " --id " ID " --level Error");
    static const char sector[512];
    auto_close int blank_fd = memory_file_of("blank", (struct span){ sector, sizeof(sector) });
    if (blank_fd < 0)
        return fail_errno(err, blank_fd, "cannot start Firecracker");

    const struct firecracker *firecracker = vmm->driver_state;
    int fds[FIRECRACKER_FD_END];
    list_fds(firecracker, config, blank_fd, fds);
    struct jail_plan plan = vmm_plan(config, program, &arguments);
    plan.fds = fds + JAIL_FIRST_FD;
    plan.fd_count = FIRECRACKER_FD_END - JAIL_FIRST_FD;
    /* The limit holds for a file in memory too. */
    if (firecracker->scratch_memory_fd >= 0)
        plan.max_file_bytes = MAX(plan.max_file_bytes, vmm_memory_span(config));
    plan.stdout_fd = &console_fd;
    plan.is_firecracker = true;
    return jail_start(&vmm->jail, &plan, err);
}

static int mask_cpu(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    int has_amd_perfmon = config->has_kvm ? kvm_offers_leaf(KVM_DEVICE, LEAF_AMD_PERFMON, err) : 0;
    if (has_amd_perfmon < 0)
        return has_amd_perfmon;

    auto_buf struct buf body = { 0 };
    firecracker_add_cpu_config(&body, has_amd_perfmon);
    if (body.failed)
        return fail_memory(err);
    return api_put(vmm, "/cpu-config", err, "%s", body.data);
}

/* It is never inflated. The guest only reports through it the pages that it has freed. */
static int add_balloon(struct vmm *vmm, struct error *err)
{
    const struct firecracker *firecracker = vmm->driver_state;
    if (!FIRECRACKER_IS_AT_LEAST(&firecracker->version, OLDEST_REPORTING_VERSION))
        return 0;
    return api_put(vmm, "/balloon", err,
                   "{\"amount_mib\":0,\"deflate_on_oom\":false,\"free_page_reporting\":true}");
}

static int configure(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    int rc = api_put(vmm, "/machine-config", err,
                     "{\"vcpu_count\":%" PRIu64 ",\"mem_size_mib\":%" PRIu64 ",\"smt\":false}",
                     config->vcpus, vmm_memory_span(config) >> 20);
    if (rc < 0)
        return rc;
    rc = mask_cpu(vmm, config, err);
    if (rc < 0)
        return rc;
    rc = api_put(vmm, "/boot-source", err,
                 "{\"kernel_image_path\":\"%s\",\"initrd_path\":\"%s\",\"boot_args\":\"%s\"}",
                 JAIL_KERNEL, JAIL_INITRD, KERNEL_LINE);
    if (rc < 0)
        return rc;
    rc = firecracker_add_drives(vmm, config, err);
    if (rc < 0)
        return rc;
    rc = add_balloon(vmm, err);
    if (rc < 0)
        return rc;
    rc = api_put(vmm, "/entropy", err, "{}");
    if (rc < 0)
        return rc;
    return api_put(vmm, "/vsock", err, "{\"guest_cid\":%d,\"uds_path\":\"%s\"}", GUEST_CID,
                   JAIL_SOCKETS "/" VSOCK_SOCKET);
}

/* Firecracker opens its drives during either. */
static int configure_or_load(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    int rc = firecracker_unlock_drives(config, err);
    if (rc == 0)
        rc = config->memory ? firecracker_load(vmm, err) : configure(vmm, config, err);

    int lock_rc = firecracker_lock_drives(config, err);
    return lock_rc < 0 ? lock_rc : rc;
}

static int boot(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    int rc = api_put(vmm, "/actions", err, "{\"action_type\":\"InstanceStart\"}");
    if (rc == -EIO && !config->has_kvm)
        return fail(err, rc, "Firecracker needs KVM, and gets none while CORDON_ACCEL is tcg: %s",
                    err->message);
    if (rc < 0)
        return rc;
    rc = vsock_connect(vmm, GUEST_VSOCK_PORT, &vmm->control_fd, err);
    if (rc < 0)
        return rc;
    return vsock_connect(vmm, EGRESS_VSOCK_PORT, &vmm->egress_fd, err);
}

static int firecracker_start(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    struct firecracker *firecracker = vmm->driver_state = malloc(sizeof(*firecracker));
    if (!firecracker)
        return fail_memory(err);
    *firecracker = (struct firecracker){ .scratch_state_fd = -1, .scratch_memory_fd = -1 };

    int rc = firecracker_probe(&firecracker->version, err);
    if (rc < 0)
        return rc;
    rc = firecracker_prepare_snapshots(firecracker, config, err);
    if (rc < 0)
        return rc;
    rc = spawn(vmm, config, err);
    if (rc < 0)
        return rc;
    rc = api_open(vmm, err);
    if (rc < 0)
        return rc;
    rc = configure_or_load(vmm, config, err);
    if (rc < 0 || config->memory)
        return rc;
    return boot(vmm, config, err);
}

static void firecracker_free_state(void *state)
{
    auto_free struct firecracker *firecracker = state;
    buf_free(&firecracker->version);
    buf_free(&firecracker->drives);
    close_fd(&firecracker->scratch_state_fd);
    close_fd(&firecracker->scratch_memory_fd);
}

/* A thread chooses its own name, so its state is what follows the last bracket. */
static bool has_stopped(pid_t pid)
{
    char path[32], text[512];
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    auto_listing DIR *threads = folder_list(AT_FDCWD, path);
    for (const char *thread; (thread = folder_next(threads));) {
        snprintf(path, sizeof(path), "%.16s/stat", thread);
        io_read_setting(dirfd(threads), path, text, sizeof(text));
        if (!span_starts(span_of(strrchr(text, ')')), ") T"))
            return false;
    }
    return threads;
}

/*
 * By signal, which its filters provide for, and not through the API: after a pause from there with
 * no snapshot, 1.16.0 and 1.16.1 never deliver another byte to the guest's vsock.
 */
static int firecracker_set_halted(struct vmm *vmm, bool halted, struct error *err)
{
    const struct firecracker *firecracker = vmm->driver_state;
    if (firecracker->is_paused)
        return halted ? 0 : firecracker_resume(vmm, err);

    uint64_t deadline_us = host_deadline_us(1);
    if (pidfd_send_signal(vmm->jail.pidfd, halted ? SIGSTOP : SIGCONT, NULL, 0) < 0)
        return fail(err, -EPIPE, "Firecracker has ended");
    int rc = 0;
    while (rc == 0 && halted && !has_stopped(vmm->jail.pid))
        rc = vmm_wait_to_retry(vmm, POLL_EVERY_US, deadline_us, "halt", err);
    return rc;
}

/* Firecracker answers with one line if the guest accepts, and otherwise closes the socket. */
static int firecracker_reconnect(struct vmm *vmm, enum vmm_port port, struct handshake_texts *texts,
                                 struct error *err)
{
    int *fd = port == VMM_CONTROL ? &vmm->control_fd : &vmm->egress_fd;
    close_fd(fd);
    *fd = jail_connect(&vmm->jail, VSOCK_SOCKET);
    if (*fd < 0)
        return fail_errno(err, *fd, "cannot connect to Firecracker's vsock");
    *texts = (struct handshake_texts){ .awaited = "\n" };
    snprintf(texts->opening, sizeof(texts->opening), "CONNECT %d\n",
             port == VMM_CONTROL ? GUEST_VSOCK_PORT : EGRESS_VSOCK_PORT);
    return 0;
}

/* It has nothing to say unless it is asked. */
static int firecracker_check(struct vmm *vmm, struct error *err)
{
    ssize_t count = read(vmm->monitor_fd, &(char){ 0 }, 1);
    if (count < 0 && errno == EAGAIN)
        return 0;
    return count > 0 ? fail(err, -EPROTO, "Firecracker spoke out of turn")
                     : fail(err, -EPIPE, "Firecracker closed its API");
}

/* Its log is among the console's lines, as "TIME [ID:THREAD] TEXT". The last two say the least. */
static void add_log(const struct buf *console, struct buf *out)
{
    bool goes_on = false;
    for (struct span rest = buf_span(console), line; span_cut(&rest, '\n', &line);) {
        const char *mark = memmem(line.data, line.len, " [" ID ":", strlen(" [" ID ":"));
        if (mark) {
            line = span_skip(line, (size_t)(mark - line.data));
            span_cut(&line, ']', &(struct span){ 0 });
        }
        line = text_trim(line);
        if (!(mark || goes_on) || !line.len || span_starts(line, "RunWithApi") ||
            span_starts(line, "Firecracker exiting"))
            continue;
        if (out->len)
            buf_add_str(out, goes_on ? " " : "; ");
        buf_printf(out, "%.*s", SPAN_ARGS(line));
        /* As a panic's does. */
        goes_on = mark && line.data[line.len - 1] == ':';
    }
}

/* It catches these signals, and exits with codes of its own. */
static bool firecracker_explain_exit(const struct vmm *vmm, int code, struct error *err)
{
    static const char *const causes[] = { "its seccomp filter caught a system call",
                                          "it got SIGBUS",
                                          "it got SIGSEGV",
                                          "it got SIGXFSZ",
                                          "it refused its configuration",
                                          "it refused its arguments",
                                          "it got SIGXCPU",
                                          "it got SIGPIPE",
                                          "it got SIGHUP",
                                          "it got SIGILL" };
    auto_buf struct buf log = { 0 };
    add_log(&vmm->console, &log);
    buf_drop_front(&log, log.len - MIN(log.len, (size_t)MAX_QUOTE_BYTES));
    if (!log.len && code >= EXIT_BAD_SYSCALL && code < EXIT_BAD_SYSCALL + (int)ARRAY_LEN(causes))
        buf_add_str(&log, causes[code - EXIT_BAD_SYSCALL]);
    /* The kernel's own signals are for the caller to name. */
    bool can_tell = log.len && (code < 128 || code >= EXIT_BAD_SYSCALL);
    if (can_tell)
        error_format(err, 0, "Firecracker exited with %d: %s", code, log.data);
    return can_tell;
}

const struct vmm_driver firecracker_driver = {
    .name = "firecracker",
    .variable = "CORDON_FIRECRACKER",
    .needs_kvm = true,
    .save_resets_ports = true,
    .locate = firecracker_locate,
    .start = firecracker_start,
    .set_halted = firecracker_set_halted,
    .reconnect = firecracker_reconnect,
    .save_devices = firecracker_save_devices,
    .save_memory = firecracker_save_memory,
    .check = firecracker_check,
    .probe = firecracker_probe,
    .explain_exit = firecracker_explain_exit,
    .free_state = firecracker_free_state,
};
