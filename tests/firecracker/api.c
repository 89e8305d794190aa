/* The API before the boot. Past the specification, it refuses what Cordon promises never to ask. */
#include "base/io.h"
#include "base/text.h"
#include "firecracker/stand_in.h"
#include "sandbox/vmm/qemu_machine.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>

#define QEMU "/usr/bin/qemu-system-x86_64"

enum {
    MAX_VCPUS = 32,
    MIN_CID = 3,
    MAX_KERNEL_LINE_BYTES = 2048,
    MAX_ID_BYTES = 64
};

static const char *fault = "", *id = "anonymous-instance";
static json_error_t problem;
static json_int_t vcpus = 1, memory_mib = 128, cid;
static const char *kernel, *initrd, *kernel_line;
static int drive_count;
static bool has_entropy, hides_vmx, hides_svm;

static bool shows(const char *name)
{
    return strcmp(fault, name) == 0;
}

static int listen_at(const char *path)
{
    struct sockaddr_un address = { AF_UNIX };
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, -1) < 0 ? -1
                                                                                            : fd;
}

/* With JSON_STRICT, a member that the format leaves out is an error, as it is for Firecracker. */
#define unpack(body, ...) (json_unpack_ex(body, &problem, JSON_STRICT, __VA_ARGS__) == 0)

/* Each returns why it refuses, or NULL. */
static const char *put_machine(json_t *body, const char *rest)
{
    int has_smt = false;
    if (!unpack(body, "{sIsIs?b}", "vcpu_count", &vcpus, "mem_size_mib", &memory_mib, "smt",
                &has_smt))
        return problem.text;
    return vcpus < 1 || vcpus > MAX_VCPUS || (has_smt && vcpus > 1 && vcpus % 2) || memory_mib < 1
               ? "the size is not valid"
               : NULL;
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

static const char *put_drive(json_t *body, const char *name)
{
    const char *drive_id, *path, *cache = "Unsafe";
    int is_root, is_read_only;
    if (!unpack(body, "{sssssbsbs?s}", "drive_id", &drive_id, "path_on_host", &path,
                "is_root_device", &is_root, "is_read_only", &is_read_only, "cache_type", &cache))
        return problem.text;
    if (strcmp(drive_id, name) != 0 || !text_among(span_of(cache), "Unsafe Writeback"))
        return "drive_id is not the path's, or cache_type is unknown";
    if (is_root || drive_count > 1 || is_read_only != !drive_count)
        return "there is to be a read-only image and then a writable disk, and no root device";
    if (!is_read_only && strcmp(cache, "Writeback") != 0)
        return "the guest's flushes would be dropped";
    auto_close int fd = open(path, (is_read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    return fd < 0 || dup2(fd, FD_IMAGE + drive_count++) < 0 ? strerror(errno) : NULL;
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

static const char *put_vsock(json_t *body, const char *rest)
{
    const char *path;
    if (!unpack(body, "{sIss}", "guest_cid", &cid, "uds_path", &path))
        return problem.text;
    auto_close int fd = cid < MIN_CID ? -1 : listen_at(path);
    return fd < 0 || dup2(fd, FD_VSOCK_LISTENER) < 0 ? "guest_cid or uds_path is not valid"
                                                     : make_ring();
}

static const char *put_action(json_t *body, const char *rest)
{
    const char *type;
    if (!unpack(body, "{ss}", "action_type", &type))
        return problem.text;
    if (strcmp(type, "InstanceStart") != 0)
        return "that action needs a running machine";
    if (!kernel || drive_count < 2 || !has_entropy || cid < MIN_CID)
        return "a boot source, both drives, entropy and vsock come before InstanceStart";
    if (!hides_vmx || !hides_svm)
        return "the guest would have nested virtualisation";
    return shows("needs-kvm") && access("/dev/kvm", F_OK) < 0
               ? "Kvm error: No such file or directory"
               : NULL;
}

/* So there is no network interface and no metadata service. */
static const struct {
    const char *start;
    const char *(*put)(json_t *body, const char *rest);
} routes[] = {
    { "/machine-config", put_machine },  { "/cpu-config", put_cpu_config },
    { "/boot-source", put_boot_source }, { "/drives/", put_drive },
    { "/entropy", put_entropy },         { "/vsock", put_vsock },
    { "/actions", put_action },
};

static const char *judge(const char *method, const char *path, json_t *body)
{
    if (shows("refuses") && span_starts(span_of(path), "/drives/disk"))
        return "Unable to create the block device \033[2J";
    for (size_t i = 0; strcmp(method, "PUT") == 0 && i < ARRAY_LEN(routes); i++) {
        const char *start = routes[i].start;
        if (start[strlen(start) - 1] == '/' ? span_starts(span_of(path), start)
                                            : strcmp(path, start) == 0)
            return routes[i].put(body, path + strlen(start));
    }
    return "Invalid request method and/or path";
}

/* Its status line has a space and no words after the code. */
static void answer(int fd, const char *refusal)
{
    json_auto_t *reason = json_pack("{ss?}", "fault_message", refusal);
    auto_free char *body = json_dumps(reason, 0);
    dprintf(fd, "HTTP/1.1 %d \r\nServer: Firecracker API\r\nConnection: keep-alive\r\n",
            refusal ? 400 : 204);
    if (refusal)
        dprintf(fd, "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s", strlen(body),
                body);
    else
        dprintf(fd, "\r\n");
}

/* Returns whether the machine is to start. */
static bool serve_request(FILE *in)
{
    char line[512], method[8], path[128], text[4096];
    size_t len = 0;
    if (!fgets(line, sizeof(line), in) || sscanf(line, "%7s %127s", method, path) != 2 ||
        !strstr(line, " HTTP/1.1\r\n"))
        errx(1, "there is no request");
    while (fgets(line, sizeof(line), in) && strcmp(line, "\r\n") != 0)
        if (strncasecmp(line, "content-length:", strlen("content-length:")) == 0)
            len = strtoul(strchr(line, ':') + 1, NULL, 10);
    if (len > sizeof(text) || fread(text, 1, len, in) != len)
        errx(1, "the body is cut");
    while (shows("hangs"))
        sleep(1);
    while (shows("floods"))
        dprintf(fileno(in), "HTTP/1.1 100 %01000d", 0);
    /* It is never freed, since the settings point into it. */
    const char *refusal = judge(method, path, json_loadb(text, len, JSON_REJECT_DUPLICATES, NULL));
    answer(fileno(in), refusal);
    return !refusal && strcmp(path, "/actions") == 0;
}

static _Noreturn void boot(void)
{
    auto_words struct words words = { 0 };
    auto_words struct words environment = { 0 };
    words_add(&words, "firecracker");
    qemu_add_machine(&words, false, (uint64_t)vcpus, (uint64_t)memory_mib << 20, true);
    /* The last -append counts. Of the first it keeps what emulation needs. */
    auto_free char *emulated =
        strdup(memmem(words.text.data, words.text.len, " norandmaps", strlen(" norandmaps")));
    words_add(&words, "-append");
    words_add(&words, "%s%s pci=off virtio_mmio.device=4K@0xc0001000:5%s", kernel_line, emulated,
              shows("panics") ? " rdinit=/missing" : "");
    char options[1024];
    snprintf(options, sizeof(options),
             "-kernel %s -initrd %s -chardev stdio,id=console,signal=off -serial chardev:console "
             "-object memory-backend-file,id=ram,size=%lldM,mem-path=/proc/self/fd/%d,share=on -M "
             "memory-backend=ram "
             "-add-fd fd=%d,set=1 -drive "
             "id=a,if=none,format=raw,file=/dev/fdset/1,file.locking=off,readonly=on "
             "-device virtio-blk-device,drive=a "
             "-add-fd fd=%d,set=2 -drive "
             "id=b,if=none,format=raw,file=/dev/fdset/2,file.locking=off,auto-read-only=off "
             "-device virtio-blk-device,drive=b,werror=report,discard=off,write-zeroes=off "
             "-chardev socket,id=vsock,fd=%d -device vhost-user-vsock-device,chardev=vsock -device "
             "virtio-rng-device",
             kernel, initrd, memory_mib, FD_MEMORY, FD_IMAGE, FD_DISK, FD_DEVICE_FOR_QEMU);
    words_add_all(&words, options);
    words_add(&environment, "LD_PRELOAD=/vsock-device.so");
    words_add(&environment, CID_VARIABLE "=%lld", cid);
    execve(QEMU, words_finish(&words), words_finish(&environment));
    err(1, QEMU);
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
        fault = strchr(strrchr(self, '/'), '-') + 1;
    while (shows("stalls"))
        sleep(1);
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return printf("Firecracker %s\n\n", fault[0] == 'v' ? fault : "v1.16.1") < 0;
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
    /* Without SOCK_CLOEXEC, so that the connection stays open while the machine runs. */
    FILE *in = listener < 0 ? NULL : fdopen(accept4(listener, NULL, NULL, 0), "r");
    if (!in)
        err(1, "the API's socket");
    while (!serve_request(in))
        ;
    fail_to_boot();
    boot();
}
