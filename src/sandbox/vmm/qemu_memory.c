#include "sandbox/vmm/qemu_memory.h"

#include "base/io.h"
#include "base/memory_file.h"
#include "protocol/vmm_memory.h"
#include "sandbox/vmm/host.h"

#include <sys/mman.h>
#include <sys/socket.h>

/* The microvm leaves the addresses between these two to its devices. */
#define LOW_MEMORY_END (UINT64_C(3) << 30)
#define HIGH_MEMORY_START (LOW_MEMORY_END + GUEST_ADDRESS_GAP_BYTES)

enum {
    /* It stays in the CPU's cache from the socket to the file. */
    BATCH_BYTES = 256 * 1024
};

/* The build embeds src/preload. */
extern const char preload_library[], preload_library_end[];

static void add_mappings(struct buf *layout, const struct saved_memory *memory,
                         uint64_t chunk_bytes)
{
    struct span places = buf_span(&memory->places);
    for (size_t first = 0, end; first < places.len; first = end) {
        for (end = first; end < places.len && places.data[end] == places.data[first]; end++)
            ;
        struct memory_mapping mapping = {
            .offset = first * chunk_bytes,
            .len = (end - first) * chunk_bytes,
            .file_offset = first * chunk_bytes,
            .fd = places.data[first] == CHUNK_IN_OWN ? MEMORY_OWN_FD : MEMORY_BASE_FD,
        };
        if (places.data[first] != CHUNK_NOWHERE)
            buf_add(layout, &mapping, sizeof(mapping));
    }
}

static void add_window(struct buf *layout, const struct vmm_config *config)
{
    const struct image_window *window = &config->window;
    struct memory_mapping zeros = { WINDOW_ADDRESS, window->size_bytes, .fd = -1,
                                    .is_window = true };
    if (window->size_bytes)
        buf_add(layout, &zeros, sizeof(zeros));
    if (config->drives[DRIVE_IMAGE].fd < 0)
        return;

    uint64_t offset = WINDOW_ADDRESS + window->zero_bytes;
    buf_each(&window->extents, const struct image_extent, extent) {
        struct memory_mapping data = { offset, extent->len, extent->offset, MEMORY_IMAGE_FD, true };
        buf_add(layout, &data, sizeof(data));
        offset += extent->len;
    }
}

int qemu_memory_prepare(const struct vmm_config *config, struct memory_files *out,
                        struct error *err)
{
    uint64_t size_bytes = vmm_memory_span(config);
    struct memory_layout head = { size_bytes, memory_chunk_bytes(size_bytes) };
    auto_buf struct buf layout = { 0 };
    buf_add(&layout, &head, sizeof(head));
    if (config->memory)
        add_mappings(&layout, config->memory, head.chunk_bytes);
    add_window(&layout, config);
    if (layout.failed)
        return fail_memory(err);

    struct span library = { preload_library, (size_t)(preload_library_end - preload_library) };
    out->library_fd = memory_file_of("preload", library);
    out->layout_fd = memory_file_of("layout", buf_span(&layout));
    out->placeholder_fd = memory_file_of("placeholder", span_of(""));
    int rc = MIN(MIN(out->library_fd, out->layout_fd), out->placeholder_fd);
    if (rc >= 0 && ftruncate(out->placeholder_fd, (off_t)size_bytes) < 0)
        rc = -errno;
    return rc < 0 ? fail_errno(err, rc, "cannot start QEMU") : 0;
}

void memory_files_close(struct memory_files *files)
{
    close_fd(&files->library_fd);
    close_fd(&files->placeholder_fd);
    close_fd(&files->layout_fd);
}

static int refuse_without_library(struct error *err)
{
    return fail(err, -ENOTSUP,
                "this QEMU does not use Cordon's library for its memory, as one that is linked "
                "statically cannot");
}

int qemu_memory_confirm(struct vmm *vmm, struct error *err)
{
    if (recv(vmm->memory_fd, &(char){ 0 }, 1, MSG_DONTWAIT) == 1)
        return 0;

    close_fd(&vmm->memory_fd);
    return refuse_without_library(err);
}

/* After a failure, nobody could tell where the next answer starts. */
static int receive(struct vmm *vmm, void *out, size_t len, uint64_t deadline_us, struct error *err)
{
    int rc = io_read(vmm->memory_fd, out, len, deadline_us);
    if (rc == 0)
        return 0;

    close_fd(&vmm->memory_fd);
    return fail_errno(err, rc, "QEMU did not hand over the guest's memory");
}

static int send_order(const struct vmm *vmm, struct memory_order order, struct error *err)
{
    if (vmm->memory_fd < 0)
        return refuse_without_library(err);
    if (send(vmm->memory_fd, &order, sizeof(order), MSG_DONTWAIT | MSG_NOSIGNAL) != sizeof(order))
        return fail(err, -EPIPE, "QEMU has gone");
    return 0;
}

int qemu_discard_memory(struct vmm *vmm, uint64_t address, uint64_t len, struct error *err)
{
    if (address < HIGH_MEMORY_START && address + len > LOW_MEMORY_END)
        return 0;

    uint64_t gap_bytes = address >= HIGH_MEMORY_START ? GUEST_ADDRESS_GAP_BYTES : 0;
    struct memory_order order = { MEMORY_DISCARD, address - gap_bytes, len };
    int rc = send_order(vmm, order, err);
    if (rc < 0)
        return rc;

    return receive(vmm, &(char){ 0 }, 1, host_deadline_us(1), err);
}

/* How many chunks from `first` on come in one batch. */
static size_t count_batch(struct span states, size_t first, uint64_t chunk_bytes)
{
    size_t count = 1;
    while (first + count < states.len && states.data[first + count] == CHUNK_IS_CHANGED &&
           count * chunk_bytes < BATCH_BYTES)
        count++;
    return count;
}

/* All that the library sends is read even after a failure to write, so that it can be asked again.
 */
static int receive_chunks(struct vmm *vmm, struct span states, struct memory_writer *writer,
                          struct error *err)
{
    uint64_t chunk_bytes = memory_chunk_bytes(writer->size_bytes);
    auto_free char *batch = malloc(MAX(chunk_bytes, (uint64_t)BATCH_BYTES));
    if (!batch) {
        close_fd(&vmm->memory_fd);
        return fail_memory(err);
    }
    /* For all of it, since the machine's clocks do not run meanwhile. */
    uint64_t deadline_us = host_deadline_us(2 + (unsigned)(writer->size_bytes >> 30));
    int write_rc = 0;
    for (size_t i = 0; i < states.len; i++) {
        if (states.data[i] == CHUNK_IS_UNCHANGED && write_rc == 0)
            write_rc = memory_writer_keep(writer, i * chunk_bytes, err);
        if (states.data[i] != CHUNK_IS_CHANGED)
            continue;

        size_t count = count_batch(states, i, chunk_bytes);
        struct span bytes = { batch, count * chunk_bytes };
        int rc = receive(vmm, batch, bytes.len, deadline_us, err);
        if (rc < 0)
            return rc;
        if (write_rc == 0)
            write_rc = memory_writer_add(writer, i * chunk_bytes, bytes, err);
        i += count - 1;
    }
    return write_rc;
}

int qemu_save_memory(struct vmm *vmm, struct memory_writer *writer, struct error *err)
{
    int rc = send_order(vmm, (struct memory_order){ MEMORY_SEND }, err);
    if (rc < 0)
        return rc;

    char states[MAX_MEMORY_CHUNKS];
    size_t count = writer->out->places.len;
    rc = receive(vmm, states, count, host_deadline_us(1), err);
    if (rc < 0)
        return rc;

    return receive_chunks(vmm, (struct span){ states, count }, writer, err);
}
