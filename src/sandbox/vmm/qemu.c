/* The driver for QEMU's microvm. */
#include "base/text.h"
#include "channel/link.h"
#include "protocol/egress.h"
#include "sandbox/vmm/qemu_machine.h"
#include "sandbox/vmm/qemu_migration.h"
#include "sandbox/vmm/qmp.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>

enum {
    FD_MONITOR = JAIL_FIRST_FD,
    FD_CONTROL,
    FD_CONSOLE,
    FD_IMAGE,
    FD_DISK,
    FD_MEMORY,
    FD_EGRESS,
    FD_RESET
};

enum {
    MARKER_RANDOM_BYTES = 24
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

/*
 * A template's guest has seen blanks of the largest size, and a clone goes on believing that. Its
 * file systems know their own sizes, and QEMU refuses what lies past the real end.
 */
static void add_drive(struct words *words, const char *name, bool exists, int fd,
                      const char *access)
{
    if (exists) {
        words_add(words, "-add-fd");
        words_add(words, "fd=%d,set=%d", fd, fd);
    }
    words_add(words, "-drive");
    if (exists)
        words_add(
            words,
            "id=%s,if=none,format=raw,file=/dev/fdset/%d,file.locking=off,file.drop-cache=off,%s",
            name, fd, access);
    else
        words_add(words, "id=%s,if=none,driver=null-co,read-zeroes=on,size=%" PRIu64 ",%s", name,
                  MAX_DISK_BYTES, access);
    words_add(words, "-device");
    words_add(words, "virtio-blk-device,drive=%s", name);
}

static void add_arguments(struct words *words, const struct vmm_config *config)
{
    bool boots = config->kernel_fd >= 0;
    qemu_add_machine(words, config->has_kvm, config->vcpus, config->memory_bytes, boots);
    words_add_all(words, "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,"
                         "resourcecontrol=deny");
    add_option(words, "-chardev", "socket,id=monitor,fd=%d", FD_MONITOR);
    add_option(words, "-chardev", "socket,id=control,fd=%d", FD_CONTROL);
    add_option(words, "-chardev", "socket,id=egress,fd=%d", FD_EGRESS);
    add_option(words, "-chardev", "socket,id=reset,fd=%d", FD_RESET);
    add_option(words, "-chardev", "socket,id=console,fd=%d", FD_CONSOLE);
    words_add_all(words, "-qmp chardev:monitor -serial chardev:console");
    add_drive(words, "image", config->image_fd >= 0, FD_IMAGE, "readonly=on");
    /* When the host's disk is full the guest stops, with its own disk as after a power cut. */
    add_drive(words, "disk", config->disk_fd >= 0, FD_DISK,
              "auto-read-only=off,discard=unmap,werror=enospc");
    words_add_all(words, "-device virtio-serial-device,max_ports=4 "
                         "-device virtserialport,chardev=control,name=" GUEST_PORT_NAME
                         " -device virtserialport,chardev=egress,name=" EGRESS_PORT_NAME
                         " -device virtserialport,chardev=reset,name=" RESET_PORT_NAME);
    if (config->memory_fd >= 0) {
        words_add_all(words, "-M memory-backend=ram -object");
        words_add(words,
                  "memory-backend-file,id=ram,size=%" PRIu64 ",mem-path=/proc/self/fd/%d,share=%s",
                  config->memory_bytes, FD_MEMORY, boots ? "on" : "off");
    }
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

static int spawn(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    auto_close int monitor_fd = open_socket(&vmm->monitor_fd);
    auto_close int control_fd = open_socket(&vmm->control_fd);
    auto_close int console_fd = open_socket(&vmm->console_fd);
    auto_close int egress_fd = open_socket(&vmm->egress_fd);
    auto_close int reset_fd = open_socket(&vmm->reset_fd);
    if (monitor_fd < 0 || control_fd < 0 || console_fd < 0 || egress_fd < 0 || reset_fd < 0)
        return fail_errno(err, -errno, "cannot start QEMU");

    auto_free char *program = NULL;
    int rc = qemu_locate(&program, err);
    if (rc < 0)
        return rc;

    auto_words struct words arguments = { 0 };
    add_arguments(&arguments, config);
    /* What QEMU gets, from JAIL_FIRST_FD on. */
    int fds[] = { monitor_fd,      control_fd,        console_fd, config->image_fd,
                  config->disk_fd, config->memory_fd, egress_fd,  reset_fd };
    struct jail_plan plan = vmm_plan(config, program, &arguments);
    auto_words struct words folders = { 0 };
    add_data_folders(&folders, program);
    plan.data_folders = (const char *const *)words_finish(&folders);
    if (!plan.data_folders)
        return fail_memory(err);
    plan.fds = fds;
    plan.fd_count = ARRAY_LEN(fds);
    return jail_start(&vmm->jail, &plan, err);
}

static int qemu_set_paused(struct vmm *vmm, bool paused, struct error *err)
{
    return qmp_call(vmm, paused ? "{\"execute\":\"stop\"}" : "{\"execute\":\"cont\"}", -1, err);
}

static int qemu_start(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    int rc = spawn(vmm, config, err);
    if (rc == 0)
        rc = qmp_call(vmm, "{\"execute\":\"qmp_capabilities\"}", -1, err);
    if (rc < 0 || config->state_fd < 0)
        return rc;
    rc = qemu_load_state(vmm, config->state_fd, err);
    if (rc < 0)
        return rc;
    return qemu_set_paused(vmm, false, err);
}

static int qemu_save(struct vmm *vmm, int state_fd, struct error *err)
{
    int rc = qemu_set_paused(vmm, true, err);
    if (rc < 0)
        return rc;
    return qemu_save_state(vmm, state_fd, err);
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
    .locate = qemu_locate,
    .start = qemu_start,
    .set_paused = qemu_set_paused,
    .reconnect = qemu_reconnect,
    .save = qemu_save,
    .check = qmp_check,
    .probe = qemu_probe,
};
