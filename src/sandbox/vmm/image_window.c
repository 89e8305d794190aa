#include "sandbox/vmm/image_window.h"

#include "blobs/sparse.h"
#include "protocol/agent.h"
#include "sandbox/vmm/saved_memory.h"

#include <errno.h>

#define MIB (UINT64_C(1) << 20)
/* Images of about one size then share a template. The guest needs an entry for each run of zeros.
 */
#define SIZE_STEP_BYTES (128 * MIB)
/* It must end below the gap in the guest's addresses. */
#define MAX_WINDOW_BYTES (2560 * MIB)

enum {
    MAX_EXTENTS = 256,
    /* Its pages then cost the guest under a twentieth of its memory. */
    MAX_TIMES_MEMORY = 3
};

static uint64_t round_up(uint64_t value, uint64_t step)
{
    return (value + step - 1) / step * step;
}

/* False if there are too many, or the file system does not say. */
static bool list_extents(int fd, struct buf *out)
{
    for (off_t at = 0; buf_count(out, struct image_extent) <= MAX_EXTENTS && !out->failed;) {
        off_t start = lseek(fd, at, SEEK_DATA);
        if (start < 0)
            return errno == ENXIO;

        off_t end = lseek(fd, start, SEEK_HOLE);
        if (end < 0)
            return false;

        uint64_t first = (uint64_t)start / GUEST_FRAME_BYTES * GUEST_FRAME_BYTES;
        struct image_extent extent = { first, round_up((uint64_t)end, GUEST_FRAME_BYTES) - first };
        size_t count = buf_count(out, struct image_extent);
        struct image_extent *last = count ? &buf_items(out, struct image_extent)[count - 1] : NULL;
        if (last && last->offset + last->len == first)
            last->len += extent.len;
        else
            buf_add(out, &extent, sizeof(extent));
        at = (off_t)(first + extent.len);
    }
    return false;
}

void image_window_plan(int image_fd, uint64_t memory_bytes, struct image_window *out)
{
    *out = (struct image_window){ .image_bytes = sparse_size(image_fd) };
    bool is_listed = list_extents(image_fd, &out->extents);
    uint64_t data_bytes = 0;
    buf_each(&out->extents, const struct image_extent, extent)
        data_bytes += extent->len;

    out->size_bytes = round_up(data_bytes, SIZE_STEP_BYTES) + SIZE_STEP_BYTES;
    out->zero_bytes = out->size_bytes - data_bytes;
    bool fits = out->size_bytes <= MIN(MAX_WINDOW_BYTES, MAX_TIMES_MEMORY * memory_bytes);
    bool is_aligned = out->image_bytes % GUEST_FRAME_BYTES == 0 &&
                      memory_chunk_bytes(memory_bytes + out->size_bytes) <= GUEST_FRAME_BYTES;
    if (!is_listed || !fits || !is_aligned)
        image_window_free(out);
}

void image_window_free(struct image_window *window)
{
    buf_free(&window->extents);
    *window = (struct image_window){ 0 };
}

void image_window_encode(const struct image_window *window, struct buf *out)
{
    buf_add_u64(out, window->size_bytes);
    buf_add_u64(out, window->zero_bytes);
    buf_add_u64(out, window->image_bytes);
    buf_add_u32(out, (uint32_t)buf_count(&window->extents, struct image_extent));
    buf_each(&window->extents, const struct image_extent, extent) {
        buf_add_u64(out, extent->offset);
        buf_add_u64(out, extent->len);
    }
}

bool image_window_decode(struct reader *in, struct image_window *out)
{
    uint32_t count;
    if (!read_u64(in, &out->size_bytes) || !read_u64(in, &out->zero_bytes) ||
        !read_u64(in, &out->image_bytes) || !read_u32(in, &count))
        return false;

    for (struct image_extent extent; count--; buf_add(&out->extents, &extent, sizeof(extent)))
        if (!read_u64(in, &extent.offset) || !read_u64(in, &extent.len))
            return false;
    return !out->extents.failed;
}
