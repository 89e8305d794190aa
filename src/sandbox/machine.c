#include "sandbox/machine.h"

#include "blobs/locks.h"
#include "sandbox/connection.h"
#include "sandbox/vmm/host.h"

#include <fcntl.h>
#include <sys/file.h>

enum {
    /* In units of the host's patience: a memory may have many gigabytes. */
    SAVE_PATIENCE = 30
};

int machine_find(const struct paths *paths, const char *id, struct machine *out, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    COPY_TEXT(machine.id, id);
    machine.folder_fd = openat(paths->run_fd, id, O_PATH | O_DIRECTORY | O_CLOEXEC);

    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    int rc = connection_open(&connection, &machine, err);
    if (rc < 0)
        return rc;

    machine.is_emulated = !connection.has_kvm;
    machine.version = connection.version;
    *out = machine;
    machine = NO_MACHINE;
    return 0;
}

bool machine_is_alive(const struct paths *paths, const char *id)
{
    auto_close int fd = openat(paths->run_fd, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? errno != ENOENT : flock(fd, LOCK_SH | LOCK_NB) < 0;
}

bool machine_may_lack_service(const struct paths *paths, const char *id)
{
    char mark[ID_SIZE + sizeof("/" MACHINE_SERVICE_MARK)];
    snprintf(mark, sizeof(mark), "%.*s/" MACHINE_SERVICE_MARK, ID_SIZE - 1, id);
    return faccessat(paths->run_fd, mark, F_OK, 0) < 0 && machine_is_alive(paths, id);
}

static int lock_adopter_until(const struct paths *paths, const char *id, uint64_t deadline_us,
                              struct error *err)
{
    /* No sandbox's name has a space. */
    char name[sizeof("adopter ") + ID_SIZE];
    snprintf(name, sizeof(name), "adopter %.*s", ID_SIZE - 1, id);
    if (!deadline_us)
        return lock_name_try(paths->home_fd, name, err);
    return lock_name(paths->home_fd, name, deadline_us, NULL, err);
}

int machine_lock_adopter(const struct paths *paths, const char *id, struct error *err)
{
    return lock_adopter_until(paths, id, 0, err);
}

/* It asks the supervisor, since a guest chooses the words of its errors. */
bool machine_has_ended(const struct machine *machine, int rc)
{
    struct usage usage;
    struct error ignored;
    if (rc != ERR_MACHINE_LOST && rc != ERR_GUEST_FAILED)
        return rc == ERR_NOT_RUNNING;
    return machine_usage(machine, &usage, &ignored) < 0;
}

int machine_begin(const struct machine *machine, const struct begin *begin, struct error *err)
{
    auto_buf struct buf body = { 0 };
    begin_encode(&body, begin);
    return connection_tell(machine, ASK_BEGIN, &body, err);
}

/* One that is ending by itself takes no clients, and has its folder until its stop is recorded. */
static int await_end(const struct paths *paths, const char *id, struct error *err)
{
    auto_close int fd = openat(paths->run_fd, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && lock_until(fd, LOCK_SH, host_deadline_us(ANSWER_PATIENCE)) < 0)
        return fail(err, -ETIMEDOUT, "the sandbox's supervisor did not end in time");
    return fail(err, ERR_NOT_RUNNING, "the sandbox is not running");
}

static int stop_supervisor(const struct paths *paths, const char *id, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    int rc = machine_find(paths, id, &machine, err);
    if (rc == 0)
        rc = connection_tell(&machine, ASK_STOP, NULL, err);
    if (rc == ERR_NOT_RUNNING)
        return await_end(paths, id, err);
    if (rc == ERR_MACHINE_LOST)
        return fail(err, ERR_FILES_LOST, "%s" LOST_WRITES_NOTE, err->message);
    return rc == ERR_GUEST_FAILED ? ERR_FILES_LOST : rc;
}

int machine_stop(const struct paths *paths, const char *id, struct error *err)
{
    int rc = stop_supervisor(paths, id, err);
    if (rc < 0 && rc != ERR_NOT_RUNNING && rc != ERR_FILES_LOST)
        return rc;

    /* If it has an adopter, that records the stop only after the supervisor has gone. */
    struct error ignored;
    int lock_fd = lock_adopter_until(paths, id, host_deadline_us(ANSWER_PATIENCE), &ignored);
    close_fd(&lock_fd);
    return rc;
}

int machine_abandon(const struct paths *paths, const char *id, struct error *err)
{
    int rc = machine_stop(paths, id, err);
    return rc == ERR_NOT_RUNNING || rc == ERR_FILES_LOST ? 0 : rc;
}

int machine_set_policy(const struct machine *machine, const struct buf *request, struct error *err)
{
    return connection_tell(machine, ASK_POLICY, request, err);
}

/* For a request that lasts as long as its connection. Returns that. */
static int ask_and_keep(const struct machine *machine, enum ask type, const struct buf *body,
                        struct error *err)
{
    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    int rc = connection_ask(&connection, machine, type, body, err);
    return rc < 0 ? rc : take_fd(&connection.fd);
}

int machine_freeze(const struct machine *machine, struct error *err)
{
    return ask_and_keep(machine, ASK_FREEZE, NULL, err);
}

int machine_halt(const struct machine *machine, struct error *err)
{
    return ask_and_keep(machine, ASK_HALT, NULL, err);
}

static int ask_to_save(const struct machine *machine, enum ask type, const struct buf *body,
                       struct error *err)
{
    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    int rc = connection_send(&connection, machine, type, body, err);
    if (rc == 0)
        rc = connection_receive(&connection, host_deadline_us(SAVE_PATIENCE), err);
    return rc < 0 ? rc : take_fd(&connection.fd);
}

int machine_pause(const struct machine *machine, uint64_t max_bytes, struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u64(&body, max_bytes);
    auto_close int fd = ask_to_save(machine, ASK_PAUSE, &body, err);
    return MIN(fd, 0);
}

int machine_capture(const struct machine *machine, const char *copy_id, bool syncs,
                    struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u8(&body, syncs);
    strings_add(&body, copy_id);
    return ask_to_save(machine, ASK_CAPTURE, &body, err);
}

int machine_thaw(int *freeze_fd, struct error *err)
{
    auto_connection struct supervisor_connection connection = { .fd = take_fd(freeze_fd) };
    message_send(connection.fd, ASK_END, span_of(""));
    return connection_receive(&connection, host_deadline_us(ANSWER_PATIENCE), err);
}

int machine_usage(const struct machine *machine, struct usage *out, struct error *err)
{
    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    int rc = connection_ask(&connection, machine, ASK_USAGE, NULL, err);
    if (rc == 0)
        usage_decode(&(struct reader){ connection.answer.body }, out);
    return rc;
}

int machine_publish(const struct machine *machine, uint32_t *host_port, uint32_t guest_port,
                    struct error *err)
{
    auto_connection struct supervisor_connection connection = NO_CONNECTION;
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, *host_port);
    buf_add_u32(&body, guest_port);
    int rc = connection_ask(&connection, machine, ASK_PUBLISH, &body, err);
    if (rc == 0)
        read_u32(&(struct reader){ connection.answer.body }, host_port);
    return rc;
}

int machine_unpublish(const struct machine *machine, uint32_t guest_port, struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, guest_port);
    return connection_tell(machine, ASK_UNPUBLISH, &body, err);
}

int machine_connect(const struct machine *machine, uint32_t guest_port, struct error *err)
{
    auto_buf struct buf body = { 0 };
    buf_add_u32(&body, guest_port);
    return ask_and_keep(machine, ASK_CONNECT, &body, err);
}
