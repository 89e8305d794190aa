#include "sandbox/machine.h"

#include "base/locate.h"
#include "base/process.h"
#include "base/time.h"
#include "sandbox/socket.h"
#include "sandbox/vmm/folder_tag.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/vmm.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

enum {
    MIB = 1024 * 1024,
    MAX_VCPUS = 32,
    MIN_MEMORY_MIB = 192,
    MIN_DISK_MIB = 32,
    /* In units of the host's patience. A boot may wait for another's template, and save its own. */
    ANSWER_PATIENCE = 3,
    BOOT_PATIENCE = 10
};

int machine_check_size(uint64_t vcpus, uint64_t memory_bytes, uint64_t disk_bytes,
                       struct error *err)
{
    struct sysinfo host = { 0 };
    sysinfo(&host);
    uint64_t host_mib = (uint64_t)host.totalram * host.mem_unit / MIB;
    if (vcpus < 1 || vcpus > MAX_VCPUS)
        return fail(err, -EINVAL, "a sandbox has from 1 to %d vCPUs", MAX_VCPUS);
    if (memory_bytes % MIB || memory_bytes / MIB < MIN_MEMORY_MIB || memory_bytes / MIB > host_mib)
        return fail(err, -EINVAL,
                    "a sandbox's memory is whole MiB, from %dM to this host's %" PRIu64 "M",
                    MIN_MEMORY_MIB, host_mib);
    if (disk_bytes % MIB || disk_bytes / MIB < MIN_DISK_MIB || disk_bytes > MAX_DISK_BYTES)
        return fail(err, -EINVAL, "a sandbox's disk is whole MiB, from %dM to %" PRIu64 "G",
                    MIN_DISK_MIB, MAX_DISK_BYTES >> 30);
    return 0;
}

static int open_folder(const struct places *places, const char *id, struct machine *machine)
{
    snprintf(machine->id, sizeof(machine->id), "%s", id);
    machine->folder_fd = openat(places->run_fd, id, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return machine->folder_fd < 0 ? -errno : 0;
}

/* A variable that lists paths, each made absolute. */
static void add_paths(struct words *words, const char *variable)
{
    auto_free char *folder = getcwd(NULL, 0);
    auto_buf struct buf paths = { 0 };
    for (struct span rest = span_of(setting(variable)), path; rest.len;) {
        span_cut(&rest, ':', &path);
        if (folder && !span_starts(path, "/"))
            buf_printf(&paths, "%s/", folder);
        buf_printf(&paths, "%.*s%s", SPAN_ARGS(path), rest.len ? ":" : "");
    }
    if (paths.len)
        words_add(words, "%s=%s", variable, paths.data);
}

/* A name without a slash is for $PATH to find. */
static void add_program(struct words *words, const char *variable)
{
    const char *name = setting(variable);
    auto_free char *folder = name && name[0] != '/' && strchr(name, '/') ? getcwd(NULL, 0) : NULL;
    if (name)
        words_add(words, "%s=%s%s%s", variable, folder ?: "", folder ? "/" : "", name);
}

/* It reads a guest's bytes for hours, so it inherits no secret of its starter's, and no folder. */
static void add_environment(struct words *words, const struct places *places, const char *vmm)
{
    static const char *const passed[] = {
        "PATH",         "CORDON_ACCEL", "CORDON_CGROUP", "CORDON_COLD_BOOT", "CORDON_GUEST_TIMEOUT",
        "ASAN_OPTIONS", "UBSAN_OPTIONS"
    };
    words_add(words, "CORDON_HOME=%s", places->home);
    words_add(words, "CORDON_CACHE=%s", places->cache);
    words_add(words, "CORDON_VMM=%s", vmm && vmm[0] ? vmm : span_of(setting("CORDON_VMM")).data);
    for (size_t i = 0; i < ARRAY_LEN(passed); i++)
        if (setting(passed[i]))
            words_add(words, "%s=%s", passed[i], setting(passed[i]));
    add_program(words, "CORDON_QEMU");
    add_program(words, "CORDON_FIRECRACKER");
    add_paths(words, "SSL_CERT_DIR");
    add_paths(words, "SSL_CERT_FILE");
}

int machine_launch(const struct places *places, const struct claim *disk, int image_fd,
                   const struct boot *boot, struct machine *out, struct error *err)
{
    auto_free char *program = NULL;
    int rc = locate_helper("cordon-supervisor", &program, err);
    auto_close int locked_folder_fd = rc < 0 ? rc : claim_folder(places->run_fd, disk->id, err);
    if (locked_folder_fd < 0)
        return locked_folder_fd;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, -errno, "cannot start a supervisor");
    auto_machine struct machine machine = { .folder_fd = -1, .lease_fd = ends[0] };
    auto_close int their_lease_fd = ends[1];

    auto_buf struct buf body = { 0 };
    boot_encode(&body, boot);
    if ((rc = message_send(machine.lease_fd, ASK_BOOT, buf_span(&body))) < 0 ||
        (rc = open_folder(places, disk->id, &machine)) < 0)
        return fail_errno(err, rc, "cannot start a supervisor");
    int fds[SUPERVISOR_FD_COUNT] = { -1,
                                     -1,
                                     -1,
                                     [SUPERVISOR_LEASE] = their_lease_fd,
                                     [SUPERVISOR_FOLDER] = locked_folder_fd,
                                     [SUPERVISOR_DISK] = disk->fd,
                                     [SUPERVISOR_IMAGE] = image_fd };
    char *argv[] = { "cordon-supervisor", machine.id, NULL };
    auto_words struct words environment = { 0 };
    add_environment(&environment, places, boot->vmm);
    pid_t pid = process_spawn(
        &(struct launch){ program, argv, words_finish(&environment), fds, ARRAY_LEN(fds) }, err);
    if (pid < 0)
        return pid;
    machine.pid = pid;
    *out = machine;
    machine = NO_MACHINE;
    return 0;
}

int machine_launch_fresh(const struct places *places, int image_fd, const struct boot *boot,
                         struct machine *out, struct error *err)
{
    struct claim disk = NO_CLAIM;
    int rc = claim_new_file(places->disks_fd, &disk, err);
    if (rc == 0 && (rc = machine_launch(places, &disk, image_fd, boot, out, err)) < 0)
        claim_drop(places, places->disks_fd, &disk);
    close_fd(&disk.fd);
    return rc;
}

static int receive(int fd, struct exchange *exchange, uint64_t deadline_us, struct error *err)
{
    int rc =
        message_receive(fd, MAX_ANSWER_BYTES, deadline_us, &exchange->storage, &exchange->answer);
    if (rc == -ETIMEDOUT)
        return fail(err, rc, "the sandbox's supervisor did not answer in time");
    if (rc < 0)
        return fail(err, -EPIPE, "the sandbox ended: its supervisor has gone");
    if (exchange->answer.type != ANSWER_FAILED)
        return 0;
    struct reader in = { exchange->answer.body };
    read_u8(&in, &exchange->failure);
    static const int codes[] = {
        [FAILURE_BAD_DISK] = -EUCLEAN,    [FAILURE_REFUSED] = -EPERM,
        [FAILURE_NO_GATEWAY] = -ENETDOWN, [FAILURE_NO_COMMAND] = -ECHILD,
        [FAILURE_NO_INPUT] = -ENOSTR,     [FAILURE_BUSY] = -EUSERS,
    };
    int code = exchange->failure < ARRAY_LEN(codes) ? codes[exchange->failure] : 0;
    if (code)
        exchange->failure = FAILURE_OURS;
    return fail(err, code ?: -EREMOTE, "%.*s", SPAN_ARGS(in.rest));
}

int machine_await(const struct machine *machine, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    return receive(machine->lease_fd, &exchange, host_deadline_us(BOOT_PATIENCE), err);
}

static int greet(struct exchange *exchange, const struct machine *machine, struct error *err)
{
    exchange->fd = socket_connect(machine->folder_fd);
    int rc =
        exchange->fd < 0 ? -EPIPE : exchange_next(exchange, host_deadline_us(ANSWER_PATIENCE), err);
    if (rc == -EPIPE)
        return fail(err, -ESRCH, "the sandbox is not running");
    if (rc < 0)
        return rc;

    struct reader in = { exchange->answer.body };
    uint8_t version, has_kvm;
    if (!read_u8(&in, &version) || version != PROTOCOL_VERSION)
        return fail(err, -EPROTO, "the sandbox was started by a later Cordon");

    /* In a copy of the state that was made of hard links, the socket leads to the original's. */
    struct span name;
    if (read_u8(&in, &has_kvm) && read_field(&in, &name) &&
        !span_is(name, machine_name(machine->id, machine->folder_fd).text))
        return fail(err, -ESRCH, "the sandbox is not running");
    return 0;
}

int exchange_open(struct exchange *exchange, const struct machine *machine, enum ask type,
                  const struct buf *body, struct error *err)
{
    if (body && body->failed)
        return fail(err, -ENOMEM, "out of memory");
    if (body && body->len > MAX_ASK_BYTES)
        return fail(err, -E2BIG, "the arguments and the environment exceed %d bytes",
                    MAX_ASK_BYTES);
    int rc = greet(exchange, machine, err);
    /* If this fails, the answer says why. */
    if (rc == 0)
        message_send(exchange->fd, (uint8_t)type, body ? buf_span(body) : span_of(""));
    return rc;
}

int exchange_next(struct exchange *exchange, uint64_t deadline_us, struct error *err)
{
    return receive(exchange->fd, exchange, deadline_us, err);
}

int exchange_ask(struct exchange *exchange, const struct machine *machine, enum ask type,
                 const struct buf *body, struct error *err)
{
    return exchange_open(exchange, machine, type, body, err)
               ?: exchange_next(exchange, host_deadline_us(ANSWER_PATIENCE), err);
}

int exchange_thaw(struct exchange *exchange, struct error *err)
{
    message_send(exchange->fd, ASK_END, span_of(""));
    return exchange_next(exchange, host_deadline_us(ANSWER_PATIENCE), err);
}

void exchange_close(struct exchange *exchange)
{
    close_fd(&exchange->fd);
    buf_free(&exchange->storage);
}

int machine_find(const struct places *places, const char *id, struct machine *out,
                 struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    struct machine machine = NO_MACHINE;
    open_folder(places, id, &machine);
    int rc = greet(&exchange, &machine, err);
    if (rc < 0) {
        machine_forget(&machine);
        return rc;
    }
    machine.is_emulated = exchange.answer.body.len < 2 || !exchange.answer.body.data[1];
    *out = machine;
    return 0;
}

bool machine_is_alive(const struct places *places, const char *id)
{
    auto_close int fd = openat(places->run_fd, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? errno != ENOENT : flock(fd, LOCK_SH | LOCK_NB) < 0;
}

/* One that is ending by itself takes no clients, and has its folder until it has stored why. */
static int await_end(const struct places *places, const char *id, struct error *err)
{
    auto_close int fd = openat(places->run_fd, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && lock_until(fd, LOCK_SH, host_deadline_us(ANSWER_PATIENCE)) < 0)
        return fail(err, -ETIMEDOUT, "the sandbox's supervisor did not end in time");
    return fail(err, -ESRCH, "the sandbox is not running");
}

int machine_stop(const struct places *places, const char *id, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    int rc = machine_find(places, id, &machine, err);
    if (rc == 0)
        rc = exchange_ask(&exchange, &machine, ASK_STOP, NULL, err);
    if (rc == -ESRCH)
        return await_end(places, id, err);
    if (rc == -EPIPE)
        return fail(err, -ENODATA, "%s" LOST_WRITES_NOTE, err->message);
    return rc == -EREMOTE ? -ENODATA : rc;
}

int machine_abandon(const struct places *places, const char *id, struct error *err)
{
    int rc = machine_stop(places, id, err);
    return rc == -ESRCH || rc == -ENODATA ? 0 : rc;
}

void machine_end(struct machine *machine, struct usage *usage)
{
    if (machine->pid) {
        auto_exchange struct exchange exchange = NO_EXCHANGE;
        struct error ignored;
        int rc;
        shutdown(machine->lease_fd, SHUT_WR);
        while ((rc = receive(machine->lease_fd, &exchange, host_deadline_us(ANSWER_PATIENCE),
                             &ignored)) == 0)
            if (usage)
                usage_decode(&(struct reader){ exchange.answer.body }, usage);
        if (rc == -ETIMEDOUT)
            kill(machine->pid, SIGKILL);
        process_wait(machine->pid);
    }
    machine_forget(machine);
}

void machine_forget(struct machine *machine)
{
    close_fd(&machine->folder_fd);
    close_fd(&machine->lease_fd);
    machine->pid = 0;
}

void machine_drop(struct machine *machine)
{
    machine_end(machine, NULL);
}

int machine_begin(const struct machine *machine, uint64_t lifetime_ms, uint64_t idle_ms,
                  bool keeps_running, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf body = { 0 };
    buf_add_u64(&body, lifetime_ms);
    buf_add_u64(&body, idle_ms);
    buf_add_u8(&body, keeps_running);
    return exchange_ask(&exchange, machine, ASK_BEGIN, &body, err);
}

int machine_usage(const struct machine *machine, struct usage *out, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    int rc = exchange_ask(&exchange, machine, ASK_USAGE, NULL, err);
    if (rc == 0)
        usage_decode(&(struct reader){ exchange.answer.body }, out);
    return rc;
}

int machine_signal(const struct machine *machine, uint32_t id, int signal_number, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, id);
    buf_add_u8(&body, (uint8_t)signal_number);
    return exchange_ask(&exchange, machine, ASK_SIGNAL, &body, err);
}

int machine_resize(const struct machine *machine, uint32_t id, struct terminal_size size,
                   struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, id);
    buf_add_u32(&body, size.rows);
    buf_add_u32(&body, size.columns);
    return exchange_ask(&exchange, machine, ASK_RESIZE, &body, err);
}

int machine_publish(const struct machine *machine, uint32_t *host_port, uint32_t guest_port,
                    struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, *host_port);
    buf_add_u32(&body, guest_port);
    int rc = exchange_ask(&exchange, machine, ASK_PUBLISH, &body, err);
    if (rc == 0)
        read_u32(&(struct reader){ exchange.answer.body }, host_port);
    return rc;
}

int machine_unpublish(const struct machine *machine, uint32_t guest_port, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, guest_port);
    return exchange_ask(&exchange, machine, ASK_UNPUBLISH, &body, err);
}

int machine_connect(const struct machine *machine, uint32_t guest_port, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, guest_port);
    return exchange_ask(&exchange, machine, ASK_CONNECT, &body, err) ?: take_fd(&exchange.fd);
}

int machine_feed(const struct machine *machine, const struct feed *feed, uint64_t *fed_bytes,
                 struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, feed->id);
    buf_add_u64(&body, feed->offset);
    buf_add_u8(&body, feed->closes);
    buf_add_span(&body, feed->bytes);
    int rc = exchange_ask(&exchange, machine, ASK_FEED, &body, err);
    struct reader in = { exchange.answer.body };
    uint8_t is_taken;
    if (rc == 0 && !(read_u8(&in, &is_taken) && read_u64(&in, fed_bytes) && is_taken))
        return fail(err, -EAGAIN, "the command is not reading its input");
    return rc;
}
