/*
 * A disk is whole, or else a layer: the clusters in which it differs from a base, in QEMU's format
 * qcow2. A base is a whole disk that never changes. Disks share one through hard links, so it goes
 * with the last of them. Only the link bases/ID says that disk ID is a layer, and never its bytes.
 *
 * A VMM has written a layer's tables, so they are hostile.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum {
    CLUSTER_BYTES = 64 * 1024
};

struct disk_files {
    int fd;
    int base_fd; /* Negative for a whole disk. */
};

/* As its guest sees it. */
uint64_t disk_size(struct disk_files disk);

/* What it takes on the host, counting its base in full. */
uint64_t disk_stored_bytes(struct disk_files disk);

/* How large a layer's file can get, with its tables. */
uint64_t layer_max_bytes(uint64_t disk_bytes);

/* layer_read.c: a disk of either kind, a cluster at a time. ERR_DAMAGED for tables that are wrong.
 */
struct disk_reader {
    struct disk_files disk;
    uint64_t cluster_count;
    struct buf directory; /* A layer's first table. */
    struct buf table;     /* The last of its others that was needed. */
    uint64_t table_index;
    uint64_t next_data; /* In the whole disk or the base, as of the last search. */
    uint64_t searched_from;
};

int disk_reader_open(struct disk_reader *reader, struct disk_files disk, struct error *err);
void disk_reader_close(struct disk_reader *reader);

/* Moves on to the first cluster from there that may not be zero, or to `cluster_count`. */
int disk_reader_seek(struct disk_reader *reader, uint64_t *cluster, struct error *err);

int disk_reader_read(struct disk_reader *reader, uint64_t cluster, char out[CLUSTER_BYTES],
                     struct error *err);

/* Makes the empty `to_fd` a whole copy of a disk of either kind. */
int disk_flatten(struct disk_files disk, int to_fd, struct error *err);

/* How much of its base a layer has overwritten or discarded. */
int layer_measure_hidden(struct disk_files disk, uint64_t *hidden_bytes, struct error *err);

/*
 * layer_write.c: makes the empty `layer.fd` a layer that has the contents of `source`. -EFBIG if
 * that takes more than `max_bytes`.
 */
int layer_write(struct disk_files layer, struct disk_files source, uint64_t max_bytes,
                struct error *err);
