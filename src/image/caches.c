#include "image/caches.h"

#include "base/folder.h"
#include "blobs/digest.h"
#include "blobs/sparse.h"

#include <fcntl.h>
#include <sys/file.h>

enum {
    /* A name starts with this much of its owner's digest. */
    OWNER_MARK_LEN = 48,
    UNUSED_SECONDS = 14 * 86400
};

struct cache_name cache_name(const char *owner, const char *image, const char *subject)
{
    char contents[DIGEST_SIZE + IMAGE_NAME_SIZE], contents_digest[DIGEST_SIZE];
    snprintf(contents, sizeof(contents), "%s %s", image, subject);
    digest_of(span_of(contents), contents_digest);

    struct cache_name name;
    digest_of(span_of(owner), name.text);
    memcpy(name.text + OWNER_MARK_LEN, contents_digest, DIGEST_SIZE - 1 - OWNER_MARK_LEN);
    return name;
}

static const char *next_of_owner(DIR *listing, const char mark[DIGEST_SIZE])
{
    const char *name = folder_next(listing);
    while (name && strncmp(name, mark, OWNER_MARK_LEN) != 0)
        name = folder_next(listing);
    return name;
}

uint64_t caches_count_bytes(const struct paths *paths, const char *owner)
{
    char mark[DIGEST_SIZE];
    digest_of(span_of(owner), mark);
    uint64_t bytes = 0;
    auto_listing DIR *listing = folder_list(paths->builds_fd, ".");
    for (const char *name; (name = next_of_owner(listing, mark));) {
        auto_close int fd = openat(paths->builds_fd, name, O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            bytes += sparse_stored_bytes(fd);
    }
    return bytes;
}

void caches_remove(const struct paths *paths, const char *owner)
{
    char mark[DIGEST_SIZE];
    digest_of(span_of(owner), mark);
    auto_listing DIR *listing = folder_list(paths->builds_fd, ".");
    for (const char *name; (name = next_of_owner(listing, mark));)
        unlinkat(paths->builds_fd, name, 0);
}

void caches_sweep(const struct paths *paths)
{
    auto_listing DIR *listing = folder_list(paths->builds_fd, ".");
    for (const char *name; (name = folder_next(listing));) {
        if (is_digest(name) && !file_is_older(paths->builds_fd, name, UNUSED_SECONDS))
            continue;

        auto_close int fd = openat(paths->builds_fd, name, O_RDONLY | O_CLOEXEC);
        if (flock(fd, LOCK_EX | LOCK_NB) == 0)
            folder_remove(paths->builds_fd, name);
    }
}
