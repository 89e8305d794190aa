/*
 * Writes a new layer. Its file has the header, the first table and the table of counts in a cluster
 * each. Then come the clusters of data, each other table after its last, and at the end the counts.
 */
#include "base/file.h"
#include "base/io.h"
#include "blobs/qcow2.h"
#include "blobs/sparse.h"

#include <endian.h>
#include <errno.h>

enum {
    DIRECTORY_CLUSTER = 1,
    COUNT_TABLE_CLUSTER,
    FIRST_FREE_CLUSTER
};

struct layer_writer {
    int fd;
    uint64_t max_bytes;
    uint64_t used_clusters;
    struct disk_reader source, base;
    uint64_t table_index;
    bool has_table;
    /* One cluster of entries serves 4 TiB, which is more than any disk has. */
    uint64_t directory[ENTRIES_PER_TABLE], table[ENTRIES_PER_TABLE];
    char ours[CLUSTER_BYTES], theirs[CLUSTER_BYTES];
};

static void writer_free(struct layer_writer **writer)
{
    if (!*writer)
        return;

    disk_reader_close(&(*writer)->source);
    disk_reader_close(&(*writer)->base);
    free(*writer);
}

static int write_cluster(const struct layer_writer *writer, uint64_t cluster, const void *bytes,
                         struct error *err)
{
    int rc =
        sparse_write(writer->fd, cluster * CLUSTER_BYTES, (struct span){ bytes, CLUSTER_BYTES });
    return rc < 0 ? fail_errno(err, rc, "cannot copy a disk") : 0;
}

/* Gives the entry that leads to it. */
static int append(struct layer_writer *writer, const void *bytes, uint64_t *entry,
                  struct error *err)
{
    uint64_t cluster = writer->used_clusters++;
    if (cluster * CLUSTER_BYTES > writer->max_bytes)
        return fail(err, -EFBIG, "the disk has too little in common with that base");

    *entry = htobe64(cluster * CLUSTER_BYTES | QCOW2_IS_UNSHARED);
    return write_cluster(writer, cluster, bytes, err);
}

static int finish_table(struct layer_writer *writer, struct error *err)
{
    if (!writer->has_table)
        return 0;

    int rc = append(writer, writer->table, &writer->directory[writer->table_index], err);
    memset(writer->table, 0, sizeof(writer->table));
    writer->has_table = false;
    return rc;
}

static int add_if_different(struct layer_writer *writer, uint64_t cluster, struct error *err)
{
    int rc = disk_reader_read(&writer->source, cluster, writer->ours, err);
    if (rc == 0)
        rc = disk_reader_read(&writer->base, cluster, writer->theirs, err);
    if (rc < 0 || memcmp(writer->ours, writer->theirs, CLUSTER_BYTES) == 0)
        return rc;

    rc = writer->table_index == cluster / ENTRIES_PER_TABLE ? 0 : finish_table(writer, err);
    if (rc < 0)
        return rc;

    writer->table_index = cluster / ENTRIES_PER_TABLE;
    writer->has_table = true;
    uint64_t *entry = &writer->table[cluster % ENTRIES_PER_TABLE];
    if (!sparse_is_zero((struct span){ writer->ours, CLUSTER_BYTES }))
        return append(writer, writer->ours, entry, err);

    *entry = htobe64(QCOW2_IS_ZERO);
    return 0;
}

static int add_differences(struct layer_writer *writer, struct error *err)
{
    uint64_t in_source = 0, in_base = 0;
    for (;;) {
        int rc = disk_reader_seek(&writer->source, &in_source, err);
        if (rc == 0)
            rc = disk_reader_seek(&writer->base, &in_base, err);
        if (rc < 0)
            return rc;

        uint64_t cluster = MIN(in_source, in_base);
        if (cluster == writer->base.cluster_count)
            return finish_table(writer, err);

        rc = add_if_different(writer, cluster, err);
        if (rc < 0)
            return rc;

        in_source = MAX(in_source, cluster + 1);
        in_base = MAX(in_base, cluster + 1);
    }
}

/* Each cluster is used once, and so are those that say so. */
static int add_counts(struct layer_writer *writer, struct error *err)
{
    uint64_t first_block = writer->used_clusters;
    uint64_t block_count = (first_block + COUNTS_PER_BLOCK - 2) / (COUNTS_PER_BLOCK - 1);
    writer->used_clusters += block_count;
    for (uint64_t block = 0; block < block_count; block++) {
        uint64_t left = writer->used_clusters - block * COUNTS_PER_BLOCK;
        memset(writer->ours, 0, CLUSTER_BYTES);
        for (uint64_t i = 0; i < MIN(left, (uint64_t)COUNTS_PER_BLOCK); i++)
            writer->ours[2 * i + 1] = 1;

        writer->table[block] = htobe64((first_block + block) * CLUSTER_BYTES);
        int rc = write_cluster(writer, first_block + block, writer->ours, err);
        if (rc < 0)
            return rc;
    }
    return write_cluster(writer, COUNT_TABLE_CLUSTER, writer->table, err);
}

static int add_header(const struct layer_writer *writer, struct error *err)
{
    uint64_t cluster_count = writer->base.cluster_count;
    struct qcow2_header header = {
        .magic = htobe32(QCOW2_MAGIC),
        .version = htobe32(QCOW2_VERSION),
        .cluster_bits = htobe32(QCOW2_CLUSTER_BITS),
        .size = htobe64(cluster_count * CLUSTER_BYTES),
        .l1_size = htobe32((uint32_t)qcow2_table_count(cluster_count)),
        .l1_table_offset = htobe64(DIRECTORY_CLUSTER * CLUSTER_BYTES),
        .refcount_table_offset = htobe64(COUNT_TABLE_CLUSTER * CLUSTER_BYTES),
        .refcount_table_clusters = htobe32(1),
        .refcount_order = htobe32(QCOW2_REFCOUNT_ORDER),
        .header_length = htobe32(sizeof(header)),
    };
    int rc = io_write_at(writer->fd, (struct span){ (const char *)&header, sizeof(header) }, 0);
    if (rc == 0 && ftruncate(writer->fd, (off_t)(writer->used_clusters * CLUSTER_BYTES)) < 0)
        rc = -errno;
    if (rc < 0)
        return fail_errno(err, rc, "cannot copy a disk");

    return write_cluster(writer, DIRECTORY_CLUSTER, writer->directory, err);
}

int layer_write(struct disk_files layer, struct disk_files source, uint64_t max_bytes,
                struct error *err)
{
    if (disk_size(layer) != disk_size(source))
        return fail(err, -EFBIG, "the disk has another size than that base");

    auto_with(writer_free) struct layer_writer *writer = calloc(1, sizeof(*writer));
    if (!writer)
        return fail_memory(err);

    writer->fd = layer.fd;
    writer->max_bytes = max_bytes;
    writer->used_clusters = FIRST_FREE_CLUSTER;
    int rc = disk_reader_open(&writer->source, source, err);
    if (rc == 0)
        rc = disk_reader_open(&writer->base, (struct disk_files){ layer.base_fd, -1 }, err);
    if (rc == 0 && !file_is_same(source.fd, layer.base_fd))
        rc = add_differences(writer, err);
    if (rc == 0)
        rc = add_counts(writer, err);
    if (rc < 0)
        return rc;

    return add_header(writer, err);
}
