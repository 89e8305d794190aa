/* The driver for QEMU's microvm. */
#include "base/text.h"
#include "channel/link.h"
#include "protocol/egress.h"
#include "protocol/vmm_memory.h"
#include "sandbox/vmm/qemu_machine.h"
#include "sandbox/vmm/qemu_memory.h"
#include "sandbox/vmm/qemu_migration.h"
#include "sandbox/vmm/qmp.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>

enum {
    FD_MONITOR = JAIL_FIRST_FD,
    FD_CONTROL,
    FD_CONSOLE,
    FD_EGRESS,
    FD_RESET,
    FD_PRELOADED,
    FD_FIRST_DRIVE,
    FD_DISK_BASE = FD_FIRST_DRIVE + DRIVE_COUNT
};

static_assert((int)FD_DISK_BASE < (int)MEMORY_PLACEHOLDER_FD, "their numbers must not overlap");

enum {
    MARKER_RANDOM_BYTES = 24,
    MEMORY_SOCKET_BYTES = 1024 * 1024
};

static int qemu_locate(char **program, struct error *err)
{
    return vmm_locate(qemu_driver.variable, "qemu-system-x86_64", program, err);
}

static void add_option(struct words *words, const char *option, const char *format, int fd)
{
    words_add(words, "%s", option);
    words_add(words, format, fd);
}

static void add_file_options(struct buf *options, struct words *words, const char *prefix, int fd)
{
    words_add(words, "-add-fd");
    words_add(words, "fd=%d,set=%d", fd, fd);
    buf_printf(options, ",%sfile.filename=/dev/fdset/%d", prefix, fd);
    buf_printf(options, ",%sfile.locking=off,%sfile.drop-cache=off", prefix, prefix);
}

/*
 * A template's guest has seen blanks of the largest size, and a clone goes on believing that. Its
 * file systems know their own sizes, and QEMU refuses what lies past the real end.
 *
 * Formats and bases are named here, so that QEMU takes neither from a file that a guest has
 * written.
 */
static void add_drive(struct words *words, const struct vmm_drive *drive, int slot)
{
    auto_buf struct buf options = { 0 };
    if (drive->fd < 0) {
        buf_printf(&options, ",driver=null-co,read-zeroes=on,size=%" PRIu64, MAX_DISK_BYTES);
    } else {
        buf_printf(&options, ",driver=%s", drive->base_fd < 0 ? "raw" : "qcow2");
        add_file_options(&options, words, "", FD_FIRST_DRIVE + slot);
    }
    if (drive->base_fd >= 0) {
        buf_add_str(&options, ",backing.driver=raw");
        add_file_options(&options, words, "backing.", FD_DISK_BASE);
    }
    /* When the host's disk is full the guest stops, with its own disk as after a power cut. */
    const char *access =
        drive->is_read_only ? "readonly=on" : "auto-read-only=off,discard=unmap,werror=enospc";
    words->text.failed |= options.failed;
    words_add(words, "-drive");
    words_add(words, "id=drive%d,if=none%s,%s", slot, buf_span(&options).data, access);
    words_add(words, "-device");
    words_add(words, "virtio-blk-device,drive=drive%d", slot);
}

/* Linux takes such a range for persistent memory only if it has found a PCI bus. That is empty. */
static void add_window_arguments(struct words *words, const struct vmm_config *config, bool boots)
{
    /* The kernel's command line is the last word so far. */
    if (boots) {
        buf_truncate(&words->text, words->text.len - 1);
        words_add(words, " memmap=%" PRIu64 "!%" PRIu64, config->window.size_bytes, WINDOW_ADDRESS);
    }
    words_add_all(words, "-M pcie=on");
}

static void add_arguments(struct words *words, const struct vmm_config *config)
{
    bool boots = config->kernel_fd >= 0;
    qemu_add_machine(words, config->has_kvm, config->vcpus, vmm_memory_span(config), boots);
    if (config->window.size_bytes)
        add_window_arguments(words, config, boots);
    words_add_all(words, "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,"
                         "resourcecontrol=deny");
    add_option(words, "-chardev", "socket,id=monitor,fd=%d", FD_MONITOR);
    add_option(words, "-chardev", "socket,id=control,fd=%d", FD_CONTROL);
    add_option(words, "-chardev", "socket,id=egress,fd=%d", FD_EGRESS);
    add_option(words, "-chardev", "socket,id=reset,fd=%d", FD_RESET);
    add_option(words, "-chardev", "socket,id=console,fd=%d", FD_CONSOLE);
    words_add_all(words, "-qmp chardev:monitor -serial chardev:console");
    for (int slot = 0; slot < DRIVE_COUNT; slot++)
        add_drive(words, &config->drives[slot], slot);
    words_add_all(words, "-device virtio-serial-device,max_ports=4 "
                         "-device virtserialport,chardev=control,name=" GUEST_PORT_NAME
                         " -device virtserialport,chardev=egress,name=" EGRESS_PORT_NAME
                         " -device virtserialport,chardev=reset,name=" RESET_PORT_NAME);
    words_add_all(words, "-device virtio-balloon-device,free-page-reporting=on "
                         "-M memory-backend=ram -object");
    words_add(words,
              "memory-backend-file,id=ram,size=%" PRIu64
              ",mem-path=/proc/self/fd/%d,share=on,merge=off",
              vmm_memory_span(config), MEMORY_PLACEHOLDER_FD);
    words_add_all(words,
                  boots ? "-kernel " JAIL_KERNEL " -initrd " JAIL_INITRD : "-S -incoming defer");
}

/* PREFIX/bin/qemu looks for its firmware under its own prefix, and may have links to Debian's. */
static void add_data_folders(struct words *folders, const char *program)
{
    words_add_all(folders, "/usr/share/qemu /usr/share/seabios");
    const char *name = strrchr(program, '/');
    const char *bin = memrchr(program, '/', (size_t)(name - program));
    struct span prefix = { program, bin ? (size_t)(bin - program) : 0 };
    if (span_is(prefix, "/usr"))
        return;
    words_add(folders, "%.*s/share/qemu", SPAN_ARGS(prefix));
    words_add(folders, "%.*s/share/seabios", SPAN_ARGS(prefix));
}

/* Returns QEMU's end, or -1. */
static int open_socket(int *ours)
{
    int ends[2] = { -1, -1 };
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends);
    *ours = ends[0];
    return ends[1];
}

/* `fds` has what QEMU gets, each at its number. */
static int start_jail(struct vmm *vmm, const struct vmm_config *config,
                      const int fds[MEMORY_FD_END], struct error *err)
{
    auto_free char *program = NULL;
    int rc = qemu_locate(&program, err);
    if (rc < 0)
        return rc;

    auto_words struct words arguments = { 0 };
    add_arguments(&arguments, config);
    struct jail_plan plan = vmm_plan(config, program, &arguments);
    auto_words struct words folders = { 0 };
    add_data_folders(&folders, program);
    plan.data_folders = (const char *const *)words_finish(&folders);
    if (!plan.data_folders)
        return fail_memory(err);

    plan.fds = fds + JAIL_FIRST_FD;
    plan.fd_count = MEMORY_FD_END - JAIL_FIRST_FD;
    plan.preloaded_fd = FD_PRELOADED;
    return jail_start(&vmm->jail, &plan, err);
}

static int spawn(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    auto_close int monitor_fd = open_socket(&vmm->monitor_fd);
    auto_close int control_fd = open_socket(&vmm->control_fd);
    auto_close int console_fd = open_socket(&vmm->console_fd);
    auto_close int egress_fd = open_socket(&vmm->egress_fd);
    auto_close int reset_fd = open_socket(&vmm->reset_fd);
    auto_close int memory_fd = open_socket(&vmm->memory_fd);
    /* The library has a thread of its own, which may wait. */
    if (monitor_fd < 0 || control_fd < 0 || console_fd < 0 || egress_fd < 0 || reset_fd < 0 ||
        fcntl(memory_fd, F_SETFL, 0) < 0)
        return fail_errno(err, -errno, "cannot start QEMU");
    setsockopt(memory_fd, SOL_SOCKET, SO_SNDBUF, &(int){ MEMORY_SOCKET_BYTES }, sizeof(int));

    auto_with(memory_files_close) struct memory_files files = NO_MEMORY_FILES;
    int rc = qemu_memory_prepare(config, &files, err);
    if (rc < 0)
        return rc;

    int fds[MEMORY_FD_END] = { [0 ... MEMORY_FD_END - 1] = -1 };
    fds[FD_MONITOR] = monitor_fd;
    fds[FD_CONTROL] = control_fd;
    fds[FD_CONSOLE] = console_fd;
    fds[FD_EGRESS] = egress_fd;
    fds[FD_RESET] = reset_fd;
    fds[FD_PRELOADED] = files.library_fd;
    for (int slot = 0; slot < DRIVE_COUNT; slot++)
        fds[FD_FIRST_DRIVE + slot] = config->drives[slot].fd;
    fds[FD_DISK_BASE] = config->drives[DRIVE_DISK].base_fd;
    fds[MEMORY_PLACEHOLDER_FD] = files.placeholder_fd;
    fds[MEMORY_LAYOUT_FD] = files.layout_fd;
    fds[MEMORY_SOCKET_FD] = memory_fd;
    fds[MEMORY_IMAGE_FD] = config->drives[DRIVE_IMAGE].fd;
    if (config->memory) {
        fds[MEMORY_OWN_FD] = config->memory->own_fd;
        fds[MEMORY_BASE_FD] = config->memory->base_fd;
    }
    return start_jail(vmm, config, fds, err);
}

static int qemu_set_halted(struct vmm *vmm, bool halted, struct error *err)
{
    return qmp_call(vmm, halted ? "{\"execute\":\"stop\"}" : "{\"execute\":\"cont\"}", -1, err);
}

static int qemu_start(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    int rc = spawn(vmm, config, err);
    if (rc == 0)
        rc = qmp_call(vmm, "{\"execute\":\"qmp_capabilities\"}", -1, err);
    if (rc < 0)
        return rc;

    /* A cold guest can do without the library, and then only its files can be saved. */
    rc = qemu_memory_confirm(vmm, err);
    if (!config->memory)
        return 0;
    if (rc < 0)
        return rc;

    return qemu_load_state(vmm, config->state_fd, err);
}

/* The marker is new each time, so no byte of an earlier connection can be taken for it. */
static int qemu_reconnect(struct vmm *vmm, enum vmm_port port, struct handshake_texts *texts,
                          struct error *err)
{
    uint8_t random[MARKER_RANDOM_BYTES];
    if (getentropy(random, sizeof(random)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    *texts = (struct handshake_texts){ .awaited = { RESET_MARKER_START } };
    hex_encode(texts->awaited + 1, random, sizeof(random));
    memcpy(texts->closing, texts->awaited, sizeof(texts->closing));

    char line[2 * HANDSHAKE_TEXT_SIZE];
    int len = snprintf(line, sizeof(line), "%s%s\n",
                       port == VMM_CONTROL ? GUEST_PORT_NAME : EGRESS_PORT_NAME, texts->awaited);
    if (send(vmm->reset_fd, line, (size_t)len, MSG_NOSIGNAL) != len)
        return fail(err, -EPIPE, "the guest does not read its reset port");
    return 0;
}

static int qemu_probe(struct buf *version, struct error *err)
{
    return vmm_ask_version(&qemu_driver, version, err);
}

const struct vmm_driver qemu_driver = {
    .name = "qemu",
    .variable = "CORDON_QEMU",
    .has_layers = true,
    .has_windows = true,
    .has_templates = true,
    .locate = qemu_locate,
    .start = qemu_start,
    .set_halted = qemu_set_halted,
    .reconnect = qemu_reconnect,
    .save_devices = qemu_save_state,
    .save_memory = qemu_save_memory,
    .discard_memory = qemu_discard_memory,
    .check = qmp_check,
    .probe = qemu_probe,
};
