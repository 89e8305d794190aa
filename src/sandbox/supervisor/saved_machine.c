/*
 * The state's file has fields for the fingerprint, the tenant, the places of the chunks, the
 * devices and the supervisor, then the window, and the SHA-256 of those. The fingerprint names this
 * build, so no other reads any further. No VMM gets this file, which has the key of the gateway's
 * authority.
 */
#include "sandbox/supervisor/saved_machine.h"

#include "base/file.h"
#include "base/memory_file.h"
#include "blobs/memory_images.h"
#include "blobs/sparse.h"
#include "sandbox/supervisor/fingerprint.h"
#include "sandbox/supervisor/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>

enum {
    /* The commands' logs and their streams are most of it. */
    MAX_STATE_BYTES = 512 * 1024 * 1024
};

void saved_machine_close(struct saved_machine *saved)
{
    saved_memory_close(&saved->memory);
    image_window_free(&saved->window);
    buf_free(&saved->state);
}

static int refuse_damaged(struct error *err)
{
    return fail(err, ERR_DAMAGED, "its files are damaged");
}

static bool remove_checksum(struct span *bytes)
{
    uint8_t sum[SHA256_DIGEST_LENGTH];
    if (bytes->len < sizeof(sum))
        return false;

    bytes->len -= sizeof(sum);
    return SHA256((const uint8_t *)bytes->data, bytes->len, sum) &&
           memcmp(sum, bytes->data + bytes->len, sizeof(sum)) == 0;
}

static int decode_state(struct saved_machine *saved, const char *tenant, struct error *err)
{
    struct reader in = { buf_span(&saved->state) };
    struct span fingerprint, owner, places;
    if (!remove_checksum(&in.rest) || !read_field(&in, &fingerprint))
        return refuse_damaged(err);

    int rc = fingerprint_compare(fingerprint, buf_span(&supervisor.fingerprint), err);
    if (rc < 0)
        return rc;
    if (!read_field(&in, &owner) || !read_field(&in, &places) ||
        !read_field(&in, &saved->devices) || !read_field(&in, &saved->supervisor) ||
        !image_window_decode(&in, &saved->window))
        return refuse_damaged(err);
    if (!span_is(owner, tenant))
        return fail(err, ERR_FORBIDDEN, "it was saved for another tenant");

    buf_add_span(&saved->memory.places, places);
    return saved->memory.places.failed ? fail_memory(err) : 0;
}

int saved_machine_open(int folder_fd, const char *tenant, struct saved_machine *out,
                       struct error *err)
{
    auto_close int fd = openat(folder_fd, MEMORY_STATE_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "its state does not open");

    int rc = file_read_fd(fd, "its state", MAX_STATE_BYTES, &out->state, err);
    if (rc == 0)
        rc = decode_state(out, tenant, err);
    if (rc < 0)
        return rc;

    out->memory.own_fd = openat(folder_fd, MEMORY_OWN_FILE, O_RDONLY | O_CLOEXEC);
    out->memory.base_fd = openat(folder_fd, MEMORY_BASE_FILE, O_RDONLY | O_CLOEXEC);
    struct vmm_config config = { .memory_bytes = supervisor.config.memory_bytes,
                                 .window = out->window };
    if (!saved_memory_fits(&out->memory, vmm_memory_span(&config)))
        return refuse_damaged(err);
    return 0;
}

static int write_devices(struct vmm *vmm, struct saved_machine *out, struct error *err)
{
    auto_close int fd = memory_file_of("devices", span_of(""));
    if (fd < 0)
        return fail_errno(err, fd, "cannot save the guest's devices");

    int rc = vmm->driver->save_devices(vmm, fd, err);
    if (rc < 0)
        return rc;

    lseek(fd, 0, SEEK_SET);
    rc = file_read_fd(fd, "the guest's devices", MAX_STATE_BYTES, &out->state, err);
    out->devices = buf_span(&out->state);
    return rc;
}

static int write_memory(struct vmm *vmm, const struct save_plan *plan, uint64_t max_bytes,
                        struct saved_memory *out, struct error *err)
{
    /* Other guests stop when the disk is full, and a cache is not worth that. */
    uint64_t room_bytes = plan->may_fill_disk ? UINT64_MAX : sparse_room_bytes(out->own_fd);
    auto_with(memory_writer_free) struct memory_writer writer = {
        .out = out,
        .source = &supervisor.source,
        .size_bytes = vmm_memory_span(&supervisor.config),
        .max_bytes = MIN(max_bytes, room_bytes),
        .will_be_synced = plan->syncs,
    };
    int rc = memory_writer_begin(&writer, err);
    if (rc < 0)
        return rc;

    rc = vmm->driver->save_memory(vmm, &writer, err);
    if (rc == -EDQUOT && room_bytes < max_bytes)
        return fail_errno(err, -ENOSPC, "cannot write the memory");
    return rc;
}

static int write_own_memory(struct vmm *vmm, const struct save_plan *plan, struct saved_memory *out,
                            struct error *err)
{
    if (vmm->driver->has_layers && file_link(plan->base_fd, plan->folder_fd, MEMORY_BASE_FILE) == 0)
        out->base_fd = openat(plan->folder_fd, MEMORY_BASE_FILE, O_RDONLY | O_CLOEXEC);

    bool has_base = out->base_fd >= 0;
    int rc = has_base || !plan->gives_up_base
                 ? write_memory(vmm, plan, plan->max_own_bytes, out, err)
                 : -EDQUOT;
    if (rc != -EDQUOT || !plan->gives_up_base)
        return rc;

    close_fd(&out->base_fd);
    unlinkat(plan->folder_fd, MEMORY_BASE_FILE, 0);
    return write_memory(vmm, plan, UINT64_MAX, out, err);
}

int saved_machine_write(struct vmm *vmm, const struct save_plan *plan, struct saved_machine *out,
                        struct error *err)
{
    if (!vmm->driver->save_devices)
        return fail(err, ERR_UNSUPPORTED, "%s cannot save a guest's memory", vmm->driver->name);

    /* Only this descriptor can ever write to it. Its folder is closed to other users. */
    struct saved_memory *memory = &out->memory;
    memory->own_fd =
        openat(plan->folder_fd, MEMORY_OWN_FILE, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    if (memory->own_fd < 0)
        return fail_errno(err, -errno, "cannot write the memory");

    int rc = write_devices(vmm, out, err);
    if (rc == 0)
        rc = write_own_memory(vmm, plan, memory, err);
    if (rc < 0 || !plan->syncs)
        return rc;

    if (fsync(memory->own_fd) < 0 || (memory->base_fd >= 0 && fsync(memory->base_fd) < 0))
        return fail_errno(err, -errno, "cannot write the memory");
    return 0;
}

int saved_machine_finish(const struct save_plan *plan, const struct saved_machine *saved,
                         struct span supervisor_state, struct error *err)
{
    auto_buf struct buf state = { 0 };
    buf_add_field(&state, buf_span(&supervisor.fingerprint));
    buf_add_field(&state, span_of(plan->tenant));
    buf_add_field(&state, buf_span(&saved->memory.places));
    buf_add_field(&state, saved->devices);
    buf_add_field(&state, supervisor_state);
    image_window_encode(&supervisor.config.window, &state);

    uint8_t sum[SHA256_DIGEST_LENGTH];
    if (state.failed || !SHA256((const uint8_t *)state.data, state.len, sum))
        return fail_memory(err);

    buf_add(&state, sum, sizeof(sum));
    if (state.failed)
        return fail_memory(err);

    int rc = memory_image_add_file(plan->folder_fd, MEMORY_STATE_FILE, buf_span(&state),
                                   plan->syncs, err);
    if (rc == 0 && plan->syncs && fsync(plan->folder_fd) < 0)
        return fail_errno(err, -errno, "cannot write the memory");
    return rc;
}
