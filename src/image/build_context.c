#include "image/build_context.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/time.h"
#include "blobs/digest.h"
#include "image/limits.h"
#include "sandbox/copy.h"
#include "tree/guest_links.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

enum {
    CHUNK_BYTES = 128 * 1024
};

static bool skips(const void *data, int folder_fd, const char *name, const char *path);

static bool holds_exception(const struct dockerignore *ignore, int folder_fd, const char *name,
                            const char *path)
{
    struct stat info;
    if (!dockerignore_may_except_within(ignore, path) ||
        fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(info.st_mode))
        return false;

    auto_listing DIR *listing = folder_list(folder_fd, name);
    for (const char *child; (child = folder_next(listing));) {
        auto_buf struct buf child_path = { 0 };
        buf_printf(&child_path, "%s/%s", path, child);
        if (!child_path.failed && !skips(ignore, dirfd(listing), child, child_path.data))
            return true;
    }
    return false;
}

static bool skips(const void *data, int folder_fd, const char *name, const char *path)
{
    return dockerignore_excludes(data, path) && !holds_exception(data, folder_fd, name, path);
}

struct hashing_stream {
    struct tree_stream stream;
    struct digester digester;
    uint64_t file_bytes;
};

static int hash_bytes(struct tree_stream *stream, struct span bytes)
{
    digester_add(&((struct hashing_stream *)stream)->digester, bytes);
    return 0;
}

static int hash_file(struct tree_stream *stream, int fd, uint64_t len)
{
    struct hashing_stream *hashing = (struct hashing_stream *)stream;
    hashing->file_bytes += len;
    if (hashing->file_bytes > MAX_DOWNLOAD_BYTES)
        return -EFBIG;

    auto_free char *chunk = malloc(MIN(len, (uint64_t)CHUNK_BYTES) + 1);
    if (!chunk)
        return -ENOMEM;
    while (len) {
        size_t count = MIN(len, (uint64_t)CHUNK_BYTES);
        int rc = io_read(fd, chunk, count, NEVER);
        if (rc < 0)
            return rc == -EPIPE ? -ENODATA : rc;
        hash_bytes(stream, (struct span){ chunk, count });
        len -= count;
    }
    return 0;
}

int build_context_digest(const struct build_context *context, char digest[DIGEST_SIZE],
                         struct error *err)
{
    int rc = guest_link_refuse(context->folder, err);
    if (rc < 0)
        return rc;

    struct hashing_stream hashing = { { .write = hash_bytes, .write_file = hash_file },
                                      digester_new() };
    struct tree_choice choice = { skips, &context->ignore, .omits_times = true };
    rc = tree_send_some(context->folder, &choice, &hashing.stream, NULL, err);
    bool has_digest = digester_finish(&hashing.digester, digest);
    if (rc == -EFBIG)
        return fail(err, ERR_TOO_LARGE,
                    "%.300s holds over %" PRIu64 " GiB: leave files out with a .dockerignore",
                    context->folder, MAX_DOWNLOAD_BYTES >> 30);
    return rc == 0 && !has_digest ? fail_memory(err) : rc;
}

int build_context_send(const struct build_context *context, const struct machine *machine,
                       const char *destination, void (*on_warning)(const char *line),
                       struct error *err)
{
    struct copy copy = { context->folder, destination, .user = "root", .on_warning = on_warning,
                         .choice = { skips, &context->ignore } };
    return copy_run(machine, &copy, err);
}
