/*
 * The guest first writes its files, and the disks are synced before the memory image exists. So a
 * kill leaves those files, with or without the memory that belongs to them. A failure leaves the
 * machine running.
 */
#include "sandbox/supervisor/pausing.h"

#include "base/file.h"
#include "base/folder.h"
#include "blobs/memory_images.h"
#include "blobs/sparse.h"
#include "sandbox/supervisor/drives.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/supervisor/suspension.h"

#include <errno.h>
#include <fcntl.h>

/* In the machine's folder: a link to the whole memory that its next copy is compared with. */
#define BASE_LINK "memory-base"

enum {
    RETRY_MS = 20,
    /* A copy that differs by more than this part of the base, and so many bytes, is the next base.
     */
    DIFFERENCE_DIVISOR = 4,
    SMALL_DIFFERENCE_BYTES = 16 * 1024 * 1024
};

static struct {
    struct supervisor_client *client; /* NULL for none, or if it has left. */
    uint64_t max_bytes;
    char copy_id[ID_SIZE];
    uint8_t copy_lasts;

    const char *own_reason;
    bool must_end;
} wanted;

static struct event *retry_timer;

static void on_retry(int fd, short events, void *data)
{
    event_base_loopbreak(supervisor.loop);
}

static void on_client_gone(struct supervisor_client *client)
{
    wanted.client = NULL;
}

static bool queue_client(struct supervisor_client *client)
{
    static const struct client_role role = { .on_gone = on_client_gone };
    client->role = &role;
    wanted.client = client;
    event_base_loopbreak(supervisor.loop);
    return true;
}

static bool refuse_second(struct supervisor_client *client)
{
    return client_fail(client, FAILURE_OURS, "its memory is already being saved");
}

bool pausing_on_pause(struct supervisor_client *client, struct reader *in)
{
    if (wanted.client)
        return refuse_second(client);
    return read_u64(in, &wanted.max_bytes) && queue_client(client);
}

bool pausing_on_capture(struct supervisor_client *client, struct reader *in)
{
    if (wanted.client)
        return refuse_second(client);
    return read_u8(in, &wanted.copy_lasts) && id_parse(in->rest.data, "", wanted.copy_id) &&
           queue_client(client);
}

void pausing_begin(const char *reason, bool must_end)
{
    if (wanted.must_end)
        return;

    wanted.own_reason = reason;
    wanted.must_end = must_end;
    event_base_loopbreak(supervisor.loop);
}

void pausing_offer_base(const struct saved_memory *memory)
{
    unlinkat(SUPERVISOR_FOLDER, BASE_LINK, 0);
    file_link(memory->base_fd >= 0 ? memory->base_fd : memory->own_fd, SUPERVISOR_FOLDER,
              BASE_LINK);
}

static int finish_image(const struct save_plan *plan, const struct saved_machine *saved,
                        struct error *err)
{
    auto_buf struct buf state = { 0 };
    suspension_encode(&state);
    return state.failed ? fail_memory(err)
                        : saved_machine_finish(plan, saved, buf_span(&state), err);
}

/* What only a pause leaves, and only its own sandbox wakes with. */
static int write_attachments(int folder_fd, struct error *err)
{
    auto_buf struct buf disks = { 0 };
    int rc = drives_sync(err);
    if (rc < 0)
        return rc;

    drives_describe(&disks);
    if (disks.failed)
        return fail_memory(err);

    rc = memory_image_add_file(folder_fd, MEMORY_DISKS_FILE, buf_span(&disks), true, err);
    if (rc < 0)
        return rc;

    struct port_list ports;
    ports_list(&ports);
    return port_list_write(folder_fd, &ports, err);
}

static int write_paused(int folder_fd, uint64_t max_bytes, struct error *err)
{
    struct save_plan plan = { folder_fd, supervisor.boot.tenant, -1, max_bytes, .syncs = true };
    auto_with(saved_machine_close) struct saved_machine saved = NO_SAVED_MACHINE;
    int rc = saved_machine_write(&supervisor.vmm, &plan, &saved, err);
    if (rc == 0)
        rc = write_attachments(folder_fd, err);
    if (rc < 0)
        return rc;

    return finish_image(&plan, &saved, err);
}

static int write_copy(int folder_fd, struct error *err)
{
    auto_close int base_fd = openat(SUPERVISOR_FOLDER, BASE_LINK, O_RDONLY | O_CLOEXEC);
    struct save_plan plan = {
        .folder_fd = folder_fd,
        .tenant = supervisor.boot.tenant,
        .base_fd = base_fd,
        .max_own_bytes = sparse_stored_bytes(base_fd) / DIFFERENCE_DIVISOR + SMALL_DIFFERENCE_BYTES,
        .gives_up_base = true,
        .syncs = wanted.copy_lasts,
    };
    auto_with(saved_machine_close) struct saved_machine saved = NO_SAVED_MACHINE;
    int rc = saved_machine_write(&supervisor.vmm, &plan, &saved, err);
    if (rc < 0)
        return rc;

    pausing_offer_base(&saved.memory);
    return finish_image(&plan, &saved, err);
}

/* The new connections are complete only once the guest runs again. */
static void reconnect_reset_ports(void)
{
    if (!supervisor.vmm.has_reset_ports || supervisor.guest_is_lost)
        return;

    supervisor.vmm.has_reset_ports = false;
    guest_reconnect();
    gateway_replace();
}

/* On success the guest is halted, and otherwise it goes on. */
static int save_as(const char *id, uint64_t max_bytes, struct error *err)
{
    bool is_pause = strcmp(id, supervisor.id) == 0;
    auto_paths struct paths paths;
    int rc = paths_open(&paths, err);
    if (rc < 0)
        return rc;

    auto_close int folder_fd = memory_image_begin(paths.memory_fd, id, err);
    if (folder_fd < 0)
        return folder_fd;

    rc = suspension_begin(true, err);
    if (rc == 0)
        rc = is_pause ? write_paused(folder_fd, max_bytes, err) : write_copy(folder_fd, err);
    if (rc == 0 && fsync(paths.memory_fd) < 0)
        rc = fail_errno(err, -errno, "cannot write the memory");
    if (rc < 0 || !is_pause)
        reconnect_reset_ports();
    if (rc == 0)
        return 0;

    /* A guest that went on would change the disk under a memory that is still there. */
    struct error trouble;
    if (memory_image_remove(&paths, id, &trouble) < 0 && is_pause)
        supervisor_lose_guest(-EIO, trouble.message);
    /* Deadlines that have passed meanwhile are set anew, as they are for any halted guest. */
    event_base_loop(supervisor.loop, EVLOOP_NONBLOCK);
    if (!supervisor.guest_is_lost)
        guest_wake();
    return rc;
}

static void report_failure(int rc, const struct error *err)
{
    struct supervisor_client *client = take_pointer(&wanted.client);
    if (client && !supervisor.is_ending)
        client_fail(client, rc == -EDQUOT ? FAILURE_BUSY : FAILURE_OURS, "%s", err->message);
}

static void pause_for_client(void)
{
    struct error err;
    int rc = save_as(supervisor.id, wanted.max_bytes, &err);
    if (rc < 0)
        report_failure(rc, &err);
    else
        supervisor_end_paused("it was paused");
}

static void pause_by_itself(void)
{
    const char *reason = take_pointer(&wanted.own_reason);
    struct error err;
    if (save_as(supervisor.id, UINT64_MAX, &err) == 0) {
        error_format(&err, 0, "%s, and was paused", reason);
        supervisor_end_paused(err.message);
    } else if (wanted.must_end) {
        supervisor_end(FAILURE_TIMED_OUT, "%s, and could not be paused: %s", reason, err.message);
    } else {
        error_format(&err, 0, "%s, and could not be paused: %s", reason, err.message);
        gateway_log(err.message);
    }
}

static void on_copier_gone(struct supervisor_client *client)
{
    if (!supervisor.guest_is_lost)
        suspension_end();
}

static void on_copied(struct supervisor_client *client)
{
    on_copier_gone(client);
    client_done(client);
}

static void capture(void)
{
    static const struct client_role role = { .on_end = on_copied, .on_gone = on_copier_gone };
    struct error err;
    int rc = save_as(wanted.copy_id, UINT64_MAX, &err);
    if (rc < 0) {
        report_failure(rc, &err);
        return;
    }
    event_base_loop(supervisor.loop, EVLOOP_NONBLOCK);
    struct supervisor_client *client = take_pointer(&wanted.client);
    if (!client) {
        on_copier_gone(NULL);
        return;
    }
    client->role = &role;
    client_answer(client, ANSWER_DONE, span_of(""));
}

static bool is_settled(void)
{
    return !supervisor.is_halted && !clients_hold_guest() && !guest_is_reconnecting() &&
           !egress.is_changing_policy && !gateway_is_reconnecting();
}

void pausing_serve(void)
{
    if (supervisor.is_ending || (!wanted.client && !wanted.own_reason))
        return;

    /* Someone has come to use it, so it is no longer idle. */
    if (wanted.client && !wanted.must_end)
        wanted.own_reason = NULL;
    retry_timer = retry_timer ?: timer_new(on_retry, NULL);
    timer_set(retry_timer, RETRY_MS);
    if (!is_settled())
        return;

    /* Whoever comes meanwhile waits, and then finds it running or paused. */
    clients_defer(true);
    ports_defer(true);
    if (!wanted.client)
        pause_by_itself();
    else if (wanted.client->asked == ASK_PAUSE)
        pause_for_client();
    else
        capture();
    if (supervisor.is_ending)
        return;

    ports_defer(false);
    clients_defer(false);
}
