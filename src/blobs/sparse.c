#include "blobs/sparse.h"

#include "base/io.h"
#include "base/text.h"

#include <endian.h>
#include <errno.h>
#include <linux/fs.h>
#include <openssl/evp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

enum {
    /* For what others write meanwhile. A small file system keeps a tenth of itself. */
    MARGIN_BYTES = 1024 * 1024 * 1024,
    MARGIN_DIVISOR = 10,
    BLOCK_BYTES = 4096,
    CHUNK_BYTES = 64 * BLOCK_BYTES
};

typedef int visit_fn(void *data, uint64_t offset, struct span bytes);

bool sparse_is_zero(struct span bytes)
{
    return !bytes.data[0] && memcmp(bytes.data, bytes.data + 1, bytes.len - 1) == 0;
}

static int visit_chunk(struct span chunk, uint64_t offset, visit_fn *visit, void *data)
{
    int rc = 0;
    for (size_t start = 0, end; rc == 0 && start < chunk.len; start = end + BLOCK_BYTES) {
        for (end = start; end < chunk.len; end += BLOCK_BYTES)
            if (sparse_is_zero(
                    (struct span){ chunk.data + end, MIN(chunk.len - end, (size_t)BLOCK_BYTES) }))
                break;
        if (end > start)
            rc = visit(data, offset + start,
                       (struct span){ chunk.data + start, MIN(end, chunk.len) - start });
    }
    return rc;
}

/* Visits each run of blocks that are not all zero. */
static int walk(int fd, uint64_t offset, uint64_t end, visit_fn *visit, void *data)
{
    auto_free char *chunk = malloc(CHUNK_BYTES);
    int rc = chunk ? 0 : -ENOMEM;
    while (rc == 0 && offset < end) {
        off_t next = lseek(fd, (off_t)offset, SEEK_DATA);
        if (next < 0)
            return errno == ENXIO ? 0 : -errno;
        offset += ((uint64_t)next - offset) / BLOCK_BYTES * BLOCK_BYTES;
        if (offset >= end)
            break;
        size_t len = MIN(end - offset, (uint64_t)CHUNK_BYTES);
        ssize_t count = pread(fd, chunk, len, (off_t)offset);
        if (count != (ssize_t)len)
            return count < 0 ? -errno : -EIO;
        rc = visit_chunk((struct span){ chunk, len }, offset, visit, data);
        offset += len;
    }
    return rc;
}

static int write_run(void *fd, uint64_t offset, struct span bytes)
{
    return io_write_at(*(const int *)fd, bytes, offset);
}

int sparse_write(int fd, uint64_t offset, struct span bytes)
{
    return visit_chunk(bytes, offset, write_run, &fd);
}

bool sparse_share(int from_fd, int to_fd)
{
    return ioctl(to_fd, FICLONE, from_fd) == 0;
}

int sparse_copy(int from_fd, int to_fd)
{
    struct stat info;
    if (sparse_share(from_fd, to_fd))
        return 0;
    if (fstat(from_fd, &info) < 0 || ftruncate(to_fd, info.st_size) < 0)
        return -errno;
    return walk(from_fd, 0, (uint64_t)info.st_size, write_run, &to_fd);
}

static int hash_run(void *hash, uint64_t offset, struct span bytes)
{
    for (size_t at = 0; at < bytes.len; at += BLOCK_BYTES)
        if (!EVP_DigestUpdate(hash, &(uint64_t){ htole64(offset + at) }, sizeof(uint64_t)) ||
            !EVP_DigestUpdate(hash, bytes.data + at, MIN(bytes.len - at, (size_t)BLOCK_BYTES)))
            return -EIO;
    return 0;
}

int sparse_digest(int fd, char digest[DIGEST_SIZE])
{
    uint64_t size = sparse_size(fd);
    uint8_t sum[DIGEST_SIZE / 2];
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool has_begun = hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) &&
                     EVP_DigestUpdate(hash, &(uint64_t){ htole64(size) }, sizeof(size));
    int rc = has_begun ? walk(fd, 0, size, hash_run, hash) : -EIO;
    if (rc == 0 && !EVP_DigestFinal_ex(hash, sum, NULL))
        rc = -EIO;
    EVP_MD_CTX_free(hash);
    if (rc == 0)
        hex_encode(digest, sum, sizeof(sum));
    return rc;
}

static int search_run(void *data, uint64_t offset, struct span bytes)
{
    const struct span *wanted = data;
    return memmem(bytes.data, bytes.len, wanted->data, wanted->len) != NULL;
}

int sparse_contains(int fd, struct span bytes)
{
    return walk(fd, 0, sparse_size(fd), search_run, &bytes);
}

uint64_t sparse_size(int fd)
{
    struct stat info;
    return fstat(fd, &info) < 0 ? 0 : (uint64_t)info.st_size;
}

uint64_t sparse_stored_bytes(int fd)
{
    struct stat info;
    return fstat(fd, &info) < 0 ? 0 : (uint64_t)info.st_blocks * 512;
}

uint64_t sparse_room_bytes(int fd)
{
    struct statvfs space;
    if (fstatvfs(fd, &space) < 0)
        return 0;

    uint64_t free_bytes = space.f_bavail * space.f_frsize;
    uint64_t margin_bytes =
        MIN(space.f_blocks * space.f_frsize / MARGIN_DIVISOR, (uint64_t)MARGIN_BYTES);
    return free_bytes - MIN(free_bytes, margin_bytes);
}
