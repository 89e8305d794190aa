/* Reads a disk, whether it is whole or a layer. It takes no name and no size from a layer. */
#include "base/io.h"
#include "blobs/qcow2.h"
#include "blobs/sparse.h"

#include <endian.h>
#include <errno.h>

#define NO_TABLE UINT64_MAX

enum {
    /* Its tables and counts take under a thousandth of a full disk, and a crash can leak some. */
    OVERHEAD_DIVISOR = 16,
    MIN_OVERHEAD_BYTES = 16 * 1024 * 1024
};

static int whole_fd_of(struct disk_files disk)
{
    return disk.base_fd < 0 ? disk.fd : disk.base_fd;
}

uint64_t disk_size(struct disk_files disk)
{
    return sparse_size(whole_fd_of(disk));
}

uint64_t disk_stored_bytes(struct disk_files disk)
{
    return sparse_stored_bytes(disk.fd) + sparse_stored_bytes(disk.base_fd);
}

uint64_t layer_max_bytes(uint64_t disk_bytes)
{
    return disk_bytes + disk_bytes / OVERHEAD_DIVISOR + MIN_OVERHEAD_BYTES;
}

static int refuse_damaged(struct error *err)
{
    return fail(err, ERR_DAMAGED, "the disk's tables are damaged");
}

/* QEMU does not write the zeros at the end of a file's last cluster. */
static int read_padded(int fd, uint64_t offset, char *out, size_t len, struct error *err)
{
    ssize_t count = pread(fd, out, len, (off_t)offset);
    if (count < 0)
        return fail_errno(err, -errno, "cannot read the disk");

    memset(out + count, 0, len - (size_t)count);
    return 0;
}

static int read_table(int fd, uint64_t offset, size_t len, struct buf *out, struct error *err)
{
    if (offset % CLUSTER_BYTES || offset >= sparse_size(fd))
        return refuse_damaged(err);

    buf_truncate(out, 0);
    char *room = buf_reserve(out, len);
    if (!room)
        return fail_memory(err);

    buf_commit(out, len);
    return read_padded(fd, offset, room, len, err);
}

static bool is_supported(const struct qcow2_header *header, uint64_t cluster_count)
{
    return be32toh(header->magic) == QCOW2_MAGIC && be32toh(header->version) == QCOW2_VERSION &&
           be32toh(header->cluster_bits) == QCOW2_CLUSTER_BITS && !header->crypt_method &&
           !(be64toh(header->incompatible_features) & ~QCOW2_HARMLESS_FEATURES) &&
           be32toh(header->l1_size) >= qcow2_table_count(cluster_count);
}

int disk_reader_open(struct disk_reader *reader, struct disk_files disk, struct error *err)
{
    *reader = (struct disk_reader){ disk, disk_size(disk) / CLUSTER_BYTES, .table_index = NO_TABLE,
                                    .searched_from = UINT64_MAX };
    if (disk.base_fd < 0)
        return 0;

    struct qcow2_header header;
    if (io_read_at(disk.fd, &header, sizeof(header), 0) < 0 ||
        !is_supported(&header, reader->cluster_count))
        return refuse_damaged(err);

    size_t len = qcow2_table_count(reader->cluster_count) * sizeof(uint64_t);
    return read_table(disk.fd, be64toh(header.l1_table_offset), len, &reader->directory, err);
}

void disk_reader_close(struct disk_reader *reader)
{
    buf_free(&reader->directory);
    buf_free(&reader->table);
}

/* Zero if there is no table for that cluster. */
static uint64_t table_offset(const struct disk_reader *reader, uint64_t cluster)
{
    if (reader->disk.base_fd < 0)
        return 0;

    uint64_t entry = buf_items(&reader->directory, uint64_t)[cluster / ENTRIES_PER_TABLE];
    return be64toh(entry) & QCOW2_OFFSET_MASK;
}

/* The entry is zero for a cluster that the layer does not have. */
static int find_entry(struct disk_reader *reader, uint64_t cluster, uint64_t *entry,
                      struct error *err)
{
    uint64_t offset = table_offset(reader, cluster);
    *entry = 0;
    if (!offset)
        return 0;

    if (reader->table_index != cluster / ENTRIES_PER_TABLE) {
        reader->table_index = NO_TABLE;
        int rc = read_table(reader->disk.fd, offset, CLUSTER_BYTES, &reader->table, err);
        if (rc < 0)
            return rc;
        reader->table_index = cluster / ENTRIES_PER_TABLE;
    }
    uint64_t found = be64toh(buf_items(&reader->table, uint64_t)[cluster % ENTRIES_PER_TABLE]);
    if (found & QCOW2_IS_COMPRESSED || (found & QCOW2_OFFSET_MASK) % CLUSTER_BYTES)
        return refuse_damaged(err);

    *entry = found & QCOW2_IS_ZERO ? QCOW2_IS_ZERO : found & QCOW2_OFFSET_MASK;
    return 0;
}

/* The first cluster from this one on in which the whole disk, or the base, has no hole. */
static uint64_t find_data(struct disk_reader *reader, uint64_t cluster)
{
    if (cluster >= reader->searched_from && cluster <= reader->next_data)
        return reader->next_data;

    off_t found = lseek(whole_fd_of(reader->disk), (off_t)(cluster * CLUSTER_BYTES), SEEK_DATA);
    reader->searched_from = cluster;
    if (found >= 0)
        reader->next_data = (uint64_t)found / CLUSTER_BYTES;
    else
        reader->next_data = errno == ENXIO ? reader->cluster_count : cluster;
    return reader->next_data;
}

int disk_reader_seek(struct disk_reader *reader, uint64_t *cluster, struct error *err)
{
    while (*cluster < reader->cluster_count) {
        uint64_t entry, data = find_data(reader, *cluster);
        int rc = find_entry(reader, *cluster, &entry, err);
        if (rc < 0)
            return rc;
        if (entry ? entry != QCOW2_IS_ZERO : data == *cluster)
            return 0;

        uint64_t next_table = (*cluster / ENTRIES_PER_TABLE + 1) * ENTRIES_PER_TABLE;
        *cluster = table_offset(reader, *cluster) ? *cluster + 1 : MIN(data, next_table);
    }
    *cluster = reader->cluster_count;
    return 0;
}

int disk_reader_read(struct disk_reader *reader, uint64_t cluster, char out[CLUSTER_BYTES],
                     struct error *err)
{
    uint64_t entry;
    int rc = find_entry(reader, cluster, &entry, err);
    if (rc < 0)
        return rc;

    if (entry == QCOW2_IS_ZERO || (!entry && find_data(reader, cluster) != cluster)) {
        memset(out, 0, CLUSTER_BYTES);
        return 0;
    }
    if (entry)
        return read_padded(reader->disk.fd, entry, out, CLUSTER_BYTES, err);
    return read_padded(whole_fd_of(reader->disk), cluster * CLUSTER_BYTES, out, CLUSTER_BYTES, err);
}

static int copy_clusters(struct disk_reader *reader, int to_fd, struct error *err)
{
    auto_free char *bytes = malloc(CLUSTER_BYTES);
    if (!bytes)
        return fail_memory(err);

    for (uint64_t cluster = 0;; cluster++) {
        int rc = disk_reader_seek(reader, &cluster, err);
        if (rc < 0 || cluster == reader->cluster_count)
            return rc;

        rc = disk_reader_read(reader, cluster, bytes, err);
        if (rc < 0)
            return rc;

        rc = sparse_write(to_fd, cluster * CLUSTER_BYTES, (struct span){ bytes, CLUSTER_BYTES });
        if (rc < 0)
            return fail_errno(err, rc, "cannot copy a disk");
    }
}

int disk_flatten(struct disk_files disk, int to_fd, struct error *err)
{
    if (disk.base_fd < 0) {
        int rc = sparse_copy(disk.fd, to_fd);
        return rc < 0 ? fail_errno(err, rc, "cannot copy a disk") : 0;
    }
    auto_with(disk_reader_close) struct disk_reader reader = { 0 };
    int rc = disk_reader_open(&reader, disk, err);
    if (rc < 0)
        return rc;
    if (ftruncate(to_fd, (off_t)disk_size(disk)) < 0)
        return fail_errno(err, -errno, "cannot copy a disk");

    return copy_clusters(&reader, to_fd, err);
}

int layer_measure_hidden(struct disk_files disk, uint64_t *hidden_bytes, struct error *err)
{
    auto_with(disk_reader_close) struct disk_reader reader = { 0 };
    int rc = disk_reader_open(&reader, disk, err);
    if (rc < 0)
        return rc;

    *hidden_bytes = 0;
    for (uint64_t cluster = find_data(&reader, 0); cluster < reader.cluster_count;
         cluster = find_data(&reader, cluster + 1)) {
        uint64_t entry;
        rc = find_entry(&reader, cluster, &entry, err);
        if (rc < 0)
            return rc;
        *hidden_bytes += entry ? CLUSTER_BYTES : 0;
    }
    return 0;
}
