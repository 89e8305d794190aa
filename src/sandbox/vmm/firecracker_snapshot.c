/*
 * Firecracker writes a snapshot to two scratch files in memory, which only it and its supervisor
 * have. What is kept is a copy, so no VMM can ever write to a saved memory. The scratch files are
 * empty at all other times.
 *
 * The saved devices are a field with the drives' description, and then Firecracker's own bytes.
 */
#include "sandbox/vmm/firecracker_snapshot.h"

#include "base/file.h"
#include "base/io.h"
#include "base/memory_file.h"
#include "base/reader.h"
#include "blobs/sparse.h"
#include "sandbox/vmm/firecracker_api.h"
#include "sandbox/vmm/firecracker_drives.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>

/* After an earlier one's snapshot, new connections to the guest's vsock can break or hang. */
#define OLDEST_SAVING_VERSION "1.16.1"

/* Its file of the memory leaves out the gap in the addresses, which starts here. */
#define LOW_MEMORY_END (UINT64_C(3) << 30)

enum {
    /* Firecracker itself loads no more. */
    MAX_STATE_BYTES = 10 * 1000 * 1000,
    MAX_DESCRIPTION_BYTES = 1024,
    /* The guest lists its frames up to a multiple of this. */
    GUEST_SECTION_BYTES = 128 * 1024 * 1024
};

static int check_version(const struct firecracker *firecracker, struct error *err)
{
    if (FIRECRACKER_IS_AT_LEAST(&firecracker->version, OLDEST_SAVING_VERSION))
        return 0;
    return fail(err, ERR_UNSUPPORTED,
                "saving a guest's memory needs Firecracker " OLDEST_SAVING_VERSION
                " or later, and this is %.100s",
                firecracker->version.data);
}

/* Firecracker leaves alone the size of a file that has the right one. */
static int create_scratch_memory(uint64_t size_bytes)
{
    auto_close int fd = memfd_create("scratch-memory", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)size_bytes) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return -errno;
    return take_fd(&fd);
}

static int empty_scratch(struct firecracker *firecracker, struct error *err)
{
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    firecracker->holds_memory = false;
    if (fallocate(firecracker->scratch_memory_fd, mode, 0,
                  (off_t)sparse_size(firecracker->scratch_memory_fd)) < 0 ||
        ftruncate(firecracker->scratch_state_fd, 0) < 0)
        return fail_errno(err, -errno, "cannot empty Firecracker's scratch files");
    return 0;
}

/* The guest would go on believing in the drives that it had. */
static int unpack_devices(const struct firecracker *firecracker, int state_fd, struct error *err)
{
    auto_buf struct buf saved = { 0 };
    int rc = file_read_fd(state_fd, "the guest's devices", MAX_DESCRIPTION_BYTES + MAX_STATE_BYTES,
                          &saved, err);
    if (rc < 0)
        return rc;

    struct reader in = { buf_span(&saved) };
    struct span drives;
    if (!read_field(&in, &drives))
        return fail(err, ERR_DAMAGED, "its devices are damaged");
    if (!span_equal(drives, buf_span(&firecracker->drives)))
        return fail(err, ERR_UNSUPPORTED,
                    "it was saved with other disks or volumes, which Firecracker cannot change");

    rc = io_write_at(firecracker->scratch_state_fd, in.rest, 0);
    return rc < 0 ? fail_errno(err, rc, "cannot load the guest's devices") : 0;
}

int firecracker_prepare_snapshots(struct firecracker *firecracker, const struct vmm_config *config,
                                  struct error *err)
{
    int rc = check_version(firecracker, err);
    if (rc < 0)
        return config->memory ? rc : 0;

    firecracker_describe_drives(config, &firecracker->drives);
    if (firecracker->drives.failed)
        return fail_memory(err);

    firecracker->scratch_state_fd = memory_file_of("scratch-state", span_of(""));
    firecracker->scratch_memory_fd = create_scratch_memory(vmm_memory_span(config));
    rc = MIN(firecracker->scratch_state_fd, firecracker->scratch_memory_fd);
    if (rc < 0)
        return fail_errno(err, rc, "cannot start Firecracker");
    if (!config->memory)
        return 0;

    if (config->memory->base_fd >= 0)
        return fail(err, ERR_UNSUPPORTED, "Firecracker cannot use a memory that has a base");
    rc = firecracker_let_read(config->memory->own_fd, "its saved memory", err);
    if (rc < 0)
        return rc;

    return unpack_devices(firecracker, config->state_fd, err);
}

/* It maps the memory copy-on-write, opens each drive by its old path, and binds its vsock anew. */
int firecracker_load(struct vmm *vmm, struct error *err)
{
    struct firecracker *firecracker = vmm->driver_state;
    int rc = api_put(vmm, "/snapshot/load", err,
                     "{\"snapshot_path\":\"" FD_PATH "\",\"mem_backend\":{\"backend_type\":"
                     "\"File\",\"backend_path\":\"" FD_PATH "\"},\"resume_vm\":false}",
                     FD_SCRATCH_STATE, FD_SAVED_MEMORY);
    if (rc < 0)
        return rc;

    firecracker->is_paused = true;
    return empty_scratch(firecracker, err);
}

/*
 * Nothing may fail between the two calls. After a pause, 1.16.1 delivers nothing to the guest's
 * vsock until the guest has answered a reset, and only a snapshot sends one.
 */
static int create_snapshot(struct vmm *vmm, struct error *err)
{
    struct firecracker *firecracker = vmm->driver_state;
    /* The guest runs again for a moment, but its processes are frozen. */
    if (pidfd_send_signal(vmm->jail.pidfd, SIGCONT, NULL, 0) < 0)
        return fail(err, -EPIPE, "Firecracker has ended");

    int rc = api_patch(vmm, "/vm", "{\"state\":\"Paused\"}", err);
    if (rc < 0)
        return rc;

    firecracker->is_paused = vmm->has_reset_ports = true;
    unsigned patience = 1 + (unsigned)(sparse_size(firecracker->scratch_memory_fd) >> 30);
    return api_put_slow(vmm, "/snapshot/create", patience, err,
                        "{\"snapshot_type\":\"Full\",\"snapshot_path\":\"" FD_PATH
                        "\",\"mem_file_path\":\"" FD_PATH "\"}",
                        FD_SCRATCH_STATE, FD_SCRATCH_MEMORY);
}

static int pack_devices(const struct firecracker *firecracker, int state_fd, struct error *err)
{
    uint64_t len = sparse_size(firecracker->scratch_state_fd);
    if (!len || len > MAX_STATE_BYTES)
        return fail(err, -EPROTO, "Firecracker's state is empty, or exceeds %d bytes",
                    MAX_STATE_BYTES);

    auto_buf struct buf saved = { 0 };
    buf_add_field(&saved, buf_span(&firecracker->drives));
    char *state = buf_reserve(&saved, len);
    if (!state)
        return fail_memory(err);

    int rc = io_read_at(firecracker->scratch_state_fd, state, len, 0);
    if (rc < 0)
        return fail_errno(err, rc, "cannot read Firecracker's state");

    buf_commit(&saved, len);
    rc = io_write(state_fd, buf_span(&saved));
    return rc < 0 ? fail_errno(err, rc, "cannot keep Firecracker's state") : 0;
}

int firecracker_save_devices(struct vmm *vmm, int state_fd, struct error *err)
{
    struct firecracker *firecracker = vmm->driver_state;
    int rc = check_version(firecracker, err);
    if (rc < 0)
        return rc;

    rc = create_snapshot(vmm, err);
    if (rc < 0)
        return rc;

    firecracker->holds_memory = true;
    return pack_devices(firecracker, state_fd, err);
}

/* Firecracker has moved its gap before, so high frames count only if the list ends as expected. */
static bool is_unused(struct span frames, uint64_t size_bytes, uint64_t offset)
{
    uint64_t address = offset;
    if (size_bytes > LOW_MEMORY_END) {
        uint64_t listed_end = 8 * (uint64_t)frames.len * GUEST_FRAME_BYTES;
        uint64_t expected_end = size_bytes + GUEST_ADDRESS_GAP_BYTES;
        if (listed_end < expected_end || listed_end >= expected_end + GUEST_SECTION_BYTES)
            return false;
        if (offset >= LOW_MEMORY_END)
            address += GUEST_ADDRESS_GAP_BYTES;
    }
    uint64_t index = address / GUEST_FRAME_BYTES;
    return index / 8 < frames.len && frames.data[index / 8] & 1 << index % 8;
}

/* A guest that lies about its frames loses only its own memory. */
static int copy_used_memory(int fd, struct span frames, struct memory_writer *writer,
                            struct error *err)
{
    uint64_t size_bytes = writer->size_bytes;
    uint64_t step_bytes = MAX(memory_chunk_bytes(size_bytes), (uint64_t)GUEST_FRAME_BYTES);
    auto_free char *bytes = malloc(step_bytes);
    if (!bytes)
        return fail_memory(err);

    for (uint64_t offset = 0; offset < size_bytes; offset += step_bytes) {
        uint64_t len = MIN(step_bytes, size_bytes - offset);
        bool is_used = false;
        for (uint64_t at = 0; at < len; at += GUEST_FRAME_BYTES)
            is_used |= !is_unused(frames, size_bytes, offset + at);
        if (!is_used)
            continue;

        int rc = io_read_at(fd, bytes, len, offset);
        if (rc < 0)
            return fail_errno(err, rc, "cannot read the guest's memory");
        rc = memory_writer_add(writer, offset, (struct span){ bytes, len }, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int firecracker_save_memory(struct vmm *vmm, struct memory_writer *writer, struct error *err)
{
    struct firecracker *firecracker = vmm->driver_state;
    if (!firecracker->holds_memory)
        return fail(err, -EINVAL, "Firecracker has no snapshot of the guest's memory");

    int rc = copy_used_memory(firecracker->scratch_memory_fd, buf_span(&vmm->unused_frames), writer,
                              err);
    if (rc < 0)
        return rc;

    return empty_scratch(firecracker, err);
}

int firecracker_resume(struct vmm *vmm, struct error *err)
{
    struct firecracker *firecracker = vmm->driver_state;
    /* A save that has failed leaves them full. */
    int rc = empty_scratch(firecracker, err);
    if (rc < 0)
        return rc;

    firecracker->is_paused = false;
    return api_patch(vmm, "/vm", "{\"state\":\"Resumed\"}", err);
}
