/* A layer as a VMM may leave it. Each piece of the input starts one of the file's clusters. */
#include "base/io.h"
#include "base/memory_file.h"
#include "blobs/layers.h"
#include "blobs/sparse.h"
#include "fuzz/fuzz.h"

enum {
    DISK_BYTES = 32 * CLUSTER_BYTES,
    PIECE_BYTES = 128
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_close int layer_fd = memory_file_of("layer", span_of(""));
    auto_close int base_fd = memory_file_of("base", span_of("base"));
    auto_close int whole_fd = memory_file_of("whole", span_of(""));
    must(ftruncate(base_fd, DISK_BYTES) == 0);
    for (size_t at = 0; at < size; at += PIECE_BYTES) {
        struct span piece = { (const char *)data + at, MIN(size - at, (size_t)PIECE_BYTES) };
        must(io_write_at(layer_fd, piece, at / PIECE_BYTES * CLUSTER_BYTES) == 0);
    }
    struct disk_files disk = { layer_fd, base_fd };
    struct error err;
    uint64_t hidden_bytes = 0;
    layer_measure_hidden(disk, &hidden_bytes, &err);
    must(hidden_bytes <= CLUSTER_BYTES);
    if (disk_flatten(disk, whole_fd, &err) == 0)
        must(sparse_size(whole_fd) == DISK_BYTES);
    return 0;
}
