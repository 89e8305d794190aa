/* The API before the boot. Past the specification, it refuses what Cordon promises never to ask. */
#include "base/io.h"
#include "base/text.h"
#include "firecracker/stand_in.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>

enum {
    MAX_VCPUS = 32,
    MIN_CID = 3,
    MAX_KERNEL_LINE_BYTES = 2048,
    MAX_ID_BYTES = 64
};

static const char *id = "anonymous-instance";
static const char *kernel, *initrd, *kernel_line;
static bool has_entropy, hides_vmx, hides_svm, is_started, has_tried_to_load;

static const char *version(void)
{
    return machine.fault[0] == 'v' ? machine.fault : "v1.16.1";
}

static int listen_at(const char *path)
{
    struct sockaddr_un address = { AF_UNIX };
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, -1) < 0 ? -1
                                                                                            : fd;
}

static const char *put_machine(json_t *body, const char *rest)
{
    int has_smt = false;
    json_int_t vcpus, memory_mib;
    if (!unpack(body, "{sIsIs?b}", "vcpu_count", &vcpus, "mem_size_mib", &memory_mib, "smt",
                &has_smt))
        return problem.text;
    if (vcpus < 1 || vcpus > MAX_VCPUS || (has_smt && vcpus > 1 && vcpus % 2) || memory_mib < 1)
        return "the size is not valid";
    machine.vcpus = vcpus;
    machine.memory_mib = memory_mib;
    return NULL;
}

/* Of the leaves, it has those that KVM offers on every host. */
static const char *put_cpu_config(json_t *body, const char *rest)
{
    json_t *leaves;
    if (!unpack(body, "{so}", "cpuid_modifiers", &leaves))
        return problem.text;
    for (size_t i = 0; i < json_array_size(leaves); i++) {
        const char *leaf, *subleaf, *name, *bitmap;
        int flags;
        if (!unpack(json_array_get(leaves, i), "{sssssis[{ssss}]}", "leaf", &leaf, "subleaf",
                    &subleaf, "flags", &flags, "modifiers", "register", &name, "bitmap", &bitmap))
            return problem.text;
        if (!text_among(span_of(leaf), "0x1 0x80000001") || strcmp(subleaf, "0x0") != 0 || flags)
            return "Template changes a CPUID entry not supported by KVM";
        if (!span_starts(span_of(bitmap), "0b") || strspn(bitmap + 2, "01x") != 32 || bitmap[34])
            return "the bitmap is not valid";
        bool is_ecx = strcmp(name, "ecx") == 0;
        hides_vmx |= is_ecx && strcmp(leaf, "0x1") == 0 && bitmap[33 - 5] == '0';
        hides_svm |= is_ecx && strcmp(leaf, "0x80000001") == 0 && bitmap[33 - 2] == '0';
    }
    return NULL;
}

static const char *put_boot_source(json_t *body, const char *rest)
{
    if (!unpack(body, "{sssss?s}", "kernel_image_path", &kernel, "boot_args", &kernel_line,
                "initrd_path", &initrd))
        return problem.text;
    char start[4] = "";
    auto_close int fd = open(kernel, O_RDONLY | O_CLOEXEC);
    if (read(fd, start, sizeof(start)) < 0 || memcmp(start, "\177ELF", sizeof(start)) != 0)
        return "the kernel is no uncompressed ELF file";
    if (!initrd || access(initrd, R_OK) < 0)
        return "the initrd does not open";
    return strlen(kernel_line) >= MAX_KERNEL_LINE_BYTES ||
                   !text_among(span_of("reboot=k"), kernel_line)
               ? "boot_args is too long, or would not let the guest end Firecracker"
               : NULL;
}

static const char *open_drive(int index)
{
    const struct drive *drive = &machine.drives[index];
    auto_close int fd = open(drive->path, (drive->is_read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    return fd < 0 || dup2(fd, FD_FIRST_DRIVE + index) < 0 ? strerror(errno) : NULL;
}

static const char *put_drive(json_t *body, const char *name)
{
    const char *drive_id, *path, *cache = "Unsafe";
    int is_root, is_read_only;
    if (!unpack(body, "{sssssbsbs?s}", "drive_id", &drive_id, "path_on_host", &path,
                "is_root_device", &is_root, "is_read_only", &is_read_only, "cache_type", &cache))
        return problem.text;
    if (strcmp(drive_id, name) != 0 || !text_among(span_of(cache), "Unsafe Writeback"))
        return "drive_id is not the path's, or cache_type is unknown";
    if (shows("refuses") && strcmp(name, "disk") == 0)
        return "Unable to create the block device \033[2J";
    int index = machine.drive_count;
    if (is_root || index == MAX_DRIVES || (index < 2 && is_read_only != !index))
        return "a read-only image and a writable disk are to come first, and no root device";
    if (!is_read_only && strcmp(cache, "Writeback") != 0)
        return "the guest's flushes would be dropped";

    snprintf(machine.drives[index].path, PATH_SIZE, "%s", path);
    machine.drives[index].is_read_only = is_read_only;
    const char *refusal = open_drive(index);
    machine.drive_count += !refusal;
    return refusal;
}

/* As Firecracker does for each of the next two devices. Its timers are for rate limits. */
static const char *make_ring(void)
{
    auto_close int fd = memfd_create("iov_deque", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    auto_close int timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return fd < 0 || ftruncate(fd, 4096) < 0 ||
                   fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0 ||
                   timerfd_gettime(timer_fd, &(struct itimerspec){ 0 }) < 0 ||
                   syscall(SYS_tkill, gettid(), 0) < 0
               ? strerror(errno)
               : NULL;
}

static const char *put_entropy(json_t *body, const char *rest)
{
    return (has_entropy = unpack(body, "{}")) ? make_ring() : problem.text;
}

static const char *open_vsock(void)
{
    auto_close int fd = machine.cid < MIN_CID ? -1 : listen_at(machine.vsock_path);
    return fd < 0 || dup2(fd, FD_VSOCK_LISTENER) < 0 ? "guest_cid or uds_path is not valid"
                                                     : make_ring();
}

static const char *put_vsock(json_t *body, const char *rest)
{
    const char *path;
    if (!unpack(body, "{sIss}", "guest_cid", &machine.cid, "uds_path", &path))
        return problem.text;
    snprintf(machine.vsock_path, PATH_SIZE, "%s", path);
    return open_vsock();
}

static const char *put_balloon(json_t *body, const char *rest)
{
    json_int_t amount_mib;
    int deflates, reports = false;
    if (!unpack(body, "{sIsbs?b}", "amount_mib", &amount_mib, "deflate_on_oom", &deflates,
                "free_page_reporting", &reports))
        return problem.text;
    if (json_object_get(body, "free_page_reporting") && strverscmp(version(), "v1.14") < 0)
        return "unknown field `free_page_reporting`";
    if (amount_mib)
        return "the guest would not have all of its memory";
    machine.has_balloon = true;
    machine.reports_free_pages = reports;
    return NULL;
}

static const char *open_snapshot(const char *state_path, const char *memory_path)
{
    auto_close int state_fd = open(state_path, O_RDONLY | O_CLOEXEC);
    auto_close int memory_fd = state_fd < 0 ? -1 : open(memory_path, O_RDONLY | O_CLOEXEC);
    struct stat memory;
    if (memory_fd < 0 || fstat(memory_fd, &memory) < 0)
        return strerror(errno);
    if (shows("unloaded") || io_read_at(state_fd, &machine, sizeof(machine), 0) < 0 ||
        memcmp(machine.magic, MACHINE_MAGIC, sizeof(machine.magic)) != 0)
        return "Failed to load snapshot state from file";
    if (memory.st_size < machine.memory_mib << 20)
        return "the memory's file is too small";

    auto_close int writable_fd = open(memory_path, O_WRONLY | O_CLOEXEC);
    if (writable_fd >= 0)
        return "the memory's file could be changed";
    dup2(state_fd, FD_MACHINE);
    dup2(memory_fd, FD_LOADED_MEMORY);
    return NULL;
}

/* It has neither the deprecated fields, nor the backend that would need a connection. */
static const char *put_load(json_t *body, const char *rest)
{
    const char *state_path, *type, *memory_path;
    int resumes = false;
    if (!unpack(body, "{sss{ssss}s?b}", "snapshot_path", &state_path, "mem_backend", "backend_type",
                &type, "backend_path", &memory_path, "resume_vm", &resumes))
        return problem.text;
    if (strcmp(type, "File") != 0 || resumes)
        return "the backend is to be File, and the guest is to stay paused";

    has_tried_to_load = true;
    const char *refusal = open_snapshot(state_path, memory_path);
    for (int i = 0; !refusal && i < machine.drive_count; i++)
        refusal = open_drive(i);
    return refusal ?: open_vsock();
}

static const char *put_action(json_t *body, const char *rest)
{
    const char *type;
    if (!unpack(body, "{ss}", "action_type", &type))
        return problem.text;
    if (strcmp(type, "InstanceStart") != 0)
        return "that action needs a running machine";
    if (!kernel || machine.drive_count < 2 || !has_entropy || machine.cid < MIN_CID)
        return "a boot source, both drives, entropy and vsock come before InstanceStart";
    if (!hides_vmx || !hides_svm)
        return "the guest would have nested virtualisation";
    if (shows("needs-kvm") && access("/dev/kvm", F_OK) < 0)
        return "Kvm error: No such file or directory";
    is_started = true;
    return NULL;
}

/* So there is no network interface and no metadata service. Only a first call may be a load. */
static const struct route routes[] = {
    { "PUT /snapshot/load", put_load },    { "PUT /machine-config", put_machine },
    { "PUT /cpu-config", put_cpu_config }, { "PUT /boot-source", put_boot_source },
    { "PUT /drives/", put_drive },         { "PUT /balloon", put_balloon },
    { "PUT /entropy", put_entropy },       { "PUT /vsock", put_vsock },
    { "PUT /actions", put_action },        { NULL },
};

/* The library answers a load that has come this far, once QEMU has the state. */
static void serve_until_start(void)
{
    for (bool is_configured = false; !is_started;) {
        const char *refusal = request_serve(routes + is_configured);
        if (has_tried_to_load && !refusal)
            return;
        request_answer(refusal);
        if (has_tried_to_load)
            exit(1);
        is_configured |= !refusal;
    }
}

/* Its log goes to stdout, and ends with the same two lines whatever has happened. */
static void die(int code, const char *words)
{
    const char *const lines[] = {
        words, "RunWithApiError error: MicroVMStopped with an error: GenericError",
        "Firecracker exiting with error. exit_code=1"
    };
    for (size_t i = 0; i < ARRAY_LEN(lines); i++)
        printf("2026-01-31T12:00:00.000000000 [%s:fc_vcpu 0] %s\n", id, lines[i]);
    errx(code, "Error: RunWithApi(MicroVMStoppedWithError(GenericError))");
}

static void fail_to_boot(void)
{
    if (shows("exits"))
        die(1, "Unexpected exit reason on vcpu run: Shutdown");
    if (shows("aborts"))
        die(150, "Firecracker panicked at src/lib.rs:1:2:\nout of vectors");
    if (shows("trips"))
        exit(148);
    while (shows("lies"))
        dprintf(accept4(FD_VSOCK_LISTENER, NULL, NULL, SOCK_CLOEXEC), "OK then\n");
}

static bool is_id(const char *text)
{
    size_t len = 0;
    while (isalnum(text[len]) || text[len] == '-')
        len++;
    return len && len <= MAX_ID_BYTES && !text[len];
}

int main(int argc, char **argv)
{
    static char self[256];
    const char *socket_path = NULL;
    if (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 && strchr(strrchr(self, '/'), '-'))
        snprintf(machine.fault, sizeof(machine.fault), "%s", strchr(strrchr(self, '/'), '-') + 1);
    while (shows("stalls"))
        sleep(1);
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return printf("Firecracker %s\n\n", version()) < 0;
    /* Among those that it refuses are --no-seccomp and --seccomp-filter. */
    for (char **word = argv + 1; *word; word += 2) {
        if (word[1] && strcmp(*word, "--api-sock") == 0)
            socket_path = word[1];
        else if (word[1] && strcmp(*word, "--id") == 0 && is_id(word[1]))
            id = word[1];
        else if (!word[1] || strcmp(*word, "--level") != 0 || strcmp(word[1], "Error") != 0)
            errx(153, "%s is not for Cordon to give", *word);
    }
    int listener = socket_path ? listen_at(socket_path) : -1;
    if (listener < 0 || dup2(accept4(listener, NULL, NULL, SOCK_CLOEXEC), FD_API) < 0)
        err(1, "the API's socket");
    serve_until_start();
    fail_to_boot();
    emulator_become(kernel, initrd, kernel_line);
}
