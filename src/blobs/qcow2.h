/* The part of QEMU's disk format that layers use. Its numbers are big-endian. */
#pragma once

#include "blobs/layers.h"

#define QCOW2_MAGIC UINT32_C(0x514649fb)
/* Of a table's entry. */
#define QCOW2_OFFSET_MASK UINT64_C(0x00fffffffffffe00)
#define QCOW2_IS_ZERO UINT64_C(1)
#define QCOW2_IS_COMPRESSED (UINT64_C(1) << 62)
#define QCOW2_IS_UNSHARED (UINT64_C(1) << 63)
/* The features "dirty" and "corrupt", neither of which changes how the tables are read. */
#define QCOW2_HARMLESS_FEATURES UINT64_C(3)

enum {
    QCOW2_VERSION = 3,
    QCOW2_CLUSTER_BITS = 16,
    QCOW2_REFCOUNT_ORDER = 4,
    ENTRIES_PER_TABLE = CLUSTER_BYTES / sizeof(uint64_t),
    COUNTS_PER_BLOCK = CLUSTER_BYTES / sizeof(uint16_t)
};

struct qcow2_header {
    uint32_t magic, version;
    uint64_t backing_file_offset;
    uint32_t backing_file_size, cluster_bits;
    uint64_t size;
    uint32_t crypt_method, l1_size;
    uint64_t l1_table_offset, refcount_table_offset;
    uint32_t refcount_table_clusters, snapshot_count;
    uint64_t snapshots_offset;
    uint64_t incompatible_features, compatible_features, autoclear_features;
    uint32_t refcount_order, header_length;
};

static inline uint64_t qcow2_table_count(uint64_t cluster_count)
{
    return (cluster_count + ENTRIES_PER_TABLE - 1) / ENTRIES_PER_TABLE;
}
