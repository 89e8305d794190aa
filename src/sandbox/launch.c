/* Starting a machine's supervisor, and ending it through its lease. */
#include "base/helpers.h"
#include "base/locate.h"
#include "base/notice.h"
#include "base/text.h"
#include "blobs/images.h"
#include "blobs/locks.h"
#include "sandbox/connection.h"
#include "sandbox/tally.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/vmm.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

enum {
    MIB = 1024 * 1024,
    MAX_VCPUS = 32,
    MIN_MEMORY_MIB = 192,
    /* In units of the host's patience. A boot may wait for another's template, and save its own. */
    BOOT_PATIENCE = 15
};

int machine_check_size(uint64_t vcpus, uint64_t memory_bytes, uint64_t disk_bytes,
                       struct error *err)
{
    struct sysinfo host = { 0 };
    sysinfo(&host);
    uint64_t host_mib = (uint64_t)host.totalram * host.mem_unit / MIB;
    if (vcpus < 1 || vcpus > MAX_VCPUS)
        return fail(err, ERR_INVALID, "a sandbox has from 1 to %d vCPUs", MAX_VCPUS);
    if (memory_bytes % MIB || memory_bytes / MIB < MIN_MEMORY_MIB || memory_bytes / MIB > host_mib)
        return fail(err, ERR_INVALID,
                    "a sandbox's memory is whole MiB, from %dM to this host's %" PRIu64 "M",
                    MIN_MEMORY_MIB, host_mib);
    if (disk_bytes % MIB || disk_bytes < MIN_DISK_BYTES || disk_bytes > MAX_DISK_BYTES)
        return fail(err, ERR_INVALID,
                    "a sandbox's disk is whole MiB, from %" PRIu64 "M to %" PRIu64 "G",
                    MIN_DISK_BYTES >> 20, MAX_DISK_BYTES >> 30);
    return 0;
}

bool machine_takes_layers(const char *vmm)
{
    return (vmm_driver_named(vmm) ?: vmm_driver())->has_layers;
}

/* A variable that lists paths, each made absolute. */
static void add_paths(struct words *words, const char *variable)
{
    auto_free char *folder = getcwd(NULL, 0);
    auto_buf struct buf list = { 0 };
    for (struct span rest = span_of(setting(variable)), path; rest.len;) {
        span_cut(&rest, ':', &path);
        if (folder && !span_starts(path, "/"))
            buf_printf(&list, "%s/", folder);
        buf_printf(&list, "%.*s%s", SPAN_ARGS(path), rest.len ? ":" : "");
    }
    if (list.len)
        words_add(words, "%s=%s", variable, list.data);
}

/* A name without a slash is for $PATH to find. */
static void add_program(struct words *words, const char *variable)
{
    const char *name = setting(variable);
    auto_free char *folder = name && name[0] != '/' && strchr(name, '/') ? getcwd(NULL, 0) : NULL;
    if (name)
        words_add(words, "%s=%s%s%s", variable, folder ?: "", folder ? "/" : "", name);
}

void machine_add_path_settings(struct words *words, const struct paths *paths)
{
    words_add(words, "CORDON_HOME=%s", paths->home);
    words_add(words, "CORDON_CACHE=%s", paths->cache);
    add_program(words, "CORDON_QEMU");
    add_program(words, "CORDON_FIRECRACKER");
    add_paths(words, "SSL_CERT_DIR");
    add_paths(words, "SSL_CERT_FILE");
}

/* It reads a guest's bytes for hours, so it inherits no secret of its starter's, and no folder. */
static void add_environment(struct words *words, const struct paths *paths, const char *vmm)
{
    static const char *const passed[] = {
        "PATH",         "CORDON_ACCEL", "CORDON_CGROUP", "CORDON_COLD_BOOT", "CORDON_GUEST_TIMEOUT",
        "ASAN_OPTIONS", "UBSAN_OPTIONS"
    };
    machine_add_path_settings(words, paths);
    words_add(words, "CORDON_VMM=%s", vmm && vmm[0] ? vmm : span_of(setting("CORDON_VMM")).data);
    for (size_t i = 0; i < ARRAY_LEN(passed); i++)
        if (setting(passed[i]))
            words_add(words, "%s=%s", passed[i], setting(passed[i]));
}

/* Starts the supervisor's program, and adds to `fds` the helpers of this version. */
static pid_t spawn_with_helpers(const struct paths *paths, char *const *argv, const char *vmm,
                                int fds[SUPERVISOR_FD_COUNT], struct error *err)
{
    static const struct {
        enum supervisor_fd place;
        enum helper helper;
    } passed[] = {
        { SUPERVISOR_GATEWAY, HELPER_GATEWAY },
        { SUPERVISOR_SERVICE, HELPER_SERVICE },
        { SUPERVISOR_KERNEL, HELPER_KERNEL },
        { SUPERVISOR_INITRD, HELPER_INITRD },
    };
    for (size_t i = 0; i < ARRAY_LEN(passed); i++) {
        int fd = helper_fd(passed[i].helper, err);
        if (fd < 0)
            return fd;
        fds[passed[i].place] = fd;
    }

    auto_words struct words environment = { 0 };
    add_environment(&environment, paths, vmm);
    struct launch launch = { NULL, argv, words_finish(&environment), fds, SUPERVISOR_FD_COUNT };
    return helper_spawn(HELPER_SUPERVISOR, launch, err);
}

/* Returns its pid. `fds` has all but the folder and the helpers. */
static pid_t spawn_supervisor(const struct paths *paths, struct machine *machine,
                              const struct boot *boot, int fds[SUPERVISOR_FD_COUNT],
                              struct error *err)
{
    auto_close int locked_folder_fd = lock_folder(paths->run_fd, machine->id, err);
    if (locked_folder_fd < 0)
        return locked_folder_fd;
    fds[SUPERVISOR_FOLDER] = locked_folder_fd;
    /* Without it, each sweep only has to ask the supervisor for its version. */
    mknodat(locked_folder_fd, MACHINE_SERVICE_MARK, S_IFREG | 0600, 0);

    machine->folder_fd = openat(paths->run_fd, machine->id, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (machine->folder_fd < 0)
        return fail_errno(err, -errno, "cannot start a supervisor");

    char *argv[] = { "cordon-supervisor", machine->id, NULL };
    return spawn_with_helpers(paths, argv, boot->vmm, fds, err);
}

pid_t machine_adopt(const struct paths *paths, const struct machine *machine, const char *session,
                    int lock_fd, struct error *err)
{
    /* Here and not in the adopter, so that no end can come between this call and the connection. */
    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    int rc = connection_open(&connection, machine, err);
    if (rc < 0)
        return rc;

    int fds[SUPERVISOR_FD_COUNT] = { [0 ... SUPERVISOR_FD_COUNT - 1] = -1 };
    fds[ADOPTER_CONNECTION] = connection.fd;
    fds[ADOPTER_LOCK] = lock_fd;
    fds[SUPERVISOR_FOLDER] = machine->folder_fd;
    char *argv[] = { "cordon-adopter", (char *)machine->id, (char *)session, NULL };
    return spawn_with_helpers(paths, argv, NULL, fds, err);
}

static int launch_on(const struct paths *paths, const struct locked_file *disk, int image_fd,
                     const struct boot *boot, struct machine *out, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, -errno, "cannot start a supervisor");
    auto_machine struct machine machine = { .folder_fd = -1, .lease_fd = ends[0] };
    auto_close int their_lease_fd = ends[1];
    COPY_TEXT(machine.id, disk->id);

    auto_buf struct buf body = { 0 };
    boot_encode(&body, boot);
    int rc = message_send(machine.lease_fd, ASK_BOOT, buf_span(&body));
    if (rc < 0)
        return fail_errno(err, rc, "cannot start a supervisor");

    int fds[SUPERVISOR_FD_COUNT] = { -1, -1, -1 };
    fds[SUPERVISOR_LEASE] = their_lease_fd;
    fds[SUPERVISOR_DISK] = disk->fd;
    fds[SUPERVISOR_IMAGE] = image_fd;
    pid_t pid = spawn_supervisor(paths, &machine, boot, fds, err);
    if (pid < 0)
        return pid;

    machine.pid = pid;
    *out = machine;
    machine = NO_MACHINE;
    return 0;
}

int machine_launch(const struct paths *paths, const struct locked_file *disk, int image_fd,
                   const struct boot *boot, struct machine *out, struct error *err)
{
    if (disk)
        return launch_on(paths, disk, image_fd, boot, out, err);

    struct locked_file new_disk = NO_LOCKED_FILE;
    int rc = draft_create(paths->disks_fd, &new_disk, err);
    if (rc < 0)
        return rc;

    rc = launch_on(paths, &new_disk, image_fd, boot, out, err);
    if (rc < 0)
        draft_discard(paths->disks_fd, &new_disk);
    close_fd(&new_disk.fd);
    return rc;
}

int machine_await(struct machine *machine, struct error *err)
{
    struct supervisor_connection lease = { .fd = machine->lease_fd };
    struct boot_report report;
    int rc = connection_receive(&lease, host_deadline_us(BOOT_PATIENCE), err);
    if (rc == 0 && boot_report_decode(&(struct reader){ lease.answer.body }, &report)) {
        notice_give("%.*s", SPAN_ARGS(report.notices));
        machine->boot_kind = report.kind;
        COPY_SPAN(machine->memory_loss, utf8_cut(report.memory_loss, MEMORY_LOSS_SIZE - 1));
    }
    buf_free(&lease.storage);
    /* Any other reason is the host's, and so for the operator. */
    return error_is_public(rc) && rc != ERR_BAD_DISK && rc != ERR_INVALID ? ERR_INTERNAL : rc;
}

int machine_boot(const struct paths *paths, const struct locked_file *disk, const char *image,
                 struct boot boot, struct machine *out, struct error *err)
{
    auto_close int image_fd = image ? image_open(paths, image, err) : -1;
    if (image && image_fd < 0)
        return image_fd;

    boot.has_image = image != NULL;
    int rc = machine_launch(paths, disk, image_fd, &boot, out, err);
    if (rc < 0)
        return rc;

    rc = machine_await(out, err);
    if (rc < 0)
        return rc;
    return tally_add_machine(out->id, err);
}

/* The supervisor ends its machine when the lease closes, and then says what that has used. */
static struct usage close_lease(const struct machine *machine)
{
    struct supervisor_connection lease = { .fd = machine->lease_fd };
    struct usage usage = { 0 };
    struct error ignored;
    int rc;
    shutdown(lease.fd, SHUT_WR);
    while ((rc = connection_receive(&lease, host_deadline_us(ANSWER_PATIENCE), &ignored)) == 0)
        usage_decode(&(struct reader){ lease.answer.body }, &usage);
    buf_free(&lease.storage);
    if (rc == -ETIMEDOUT)
        kill(machine->pid, SIGKILL);
    process_wait(machine->pid);
    return usage;
}

struct usage machine_end_with_usage(struct machine *machine)
{
    struct usage usage = { 0 };
    if (machine->pid) {
        usage = close_lease(machine);
        tally_end_machine(machine->id, usage);
    }
    machine_detach(machine);
    close_fd(&machine->folder_fd);
    return usage;
}

void machine_end(struct machine *machine)
{
    machine_end_with_usage(machine);
}

pid_t machine_detach(struct machine *machine)
{
    pid_t supervisor = machine->pid;
    machine->pid = 0;
    close_fd(&machine->lease_fd);
    return supervisor;
}
