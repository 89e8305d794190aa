#include "image/fetcher.h"

#include "base/helpers.h"
#include "blobs/sparse.h"
#include "image/limits.h"
#include "sandbox/copy.h"
#include "sandbox/files.h"

/* `line` has space-separated words. A negative `input_fd` is none. */
static int run(const struct fetcher *fetcher, const char *line, int input_fd, struct error *err)
{
    auto_words struct words words = { 0 };
    words_add_all(&words, line);
    if (words.text.failed)
        return fail_memory(err);

    struct start start = { TASK_PROGRAM, .user = span_of("root"),
                           .arguments = buf_span(&words.text) };
    struct transfer transfer = { .input = { .has_fd = input_fd >= 0, .fd = input_fd },
                                 .timeout_ms = IMAGE_TRANSFER_TIMEOUT_MS };
    return transfer_run(&fetcher->machine, &start, &transfer, err);
}

int fetcher_start(const struct paths *paths, const struct fetcher_spec *spec, struct fetcher *out,
                  struct error *err)
{
    uint64_t needed_bytes = spec->max_bytes;
    if (spec->archive_bytes)
        needed_bytes += spec->archive_bytes + spec->max_bytes;
    out->paths = paths;
    out->max_bytes = spec->max_bytes;
    int rc = draft_create(paths->disks_fd, &out->disk, err);
    if (rc < 0)
        return rc;

    struct boot boot = { DEFAULT_VCPUS, DEFAULT_MEMORY_BYTES,
                         disk_bytes_for_room(needed_bytes, UINT64_MAX) };
    rc = machine_boot(paths, &out->disk, spec->image, boot, &out->machine, err);
    if (rc < 0)
        return rc;

    rc = machine_set_policy(&out->machine, spec->policy, err);
    if (rc < 0)
        return rc;

    struct transfer transfer = { { spec->logins.len ? spec->logins : span_of("{}") } };
    rc = files_write(&out->machine, FETCHER_LOGINS, NULL, &transfer, err);
    if (rc < 0)
        return rc;
    return run(out, "mkdir " FETCHER_FOLDER, -1, err);
}

void fetcher_end(struct fetcher *fetcher)
{
    machine_end(&fetcher->machine);
    if (fetcher->paths)
        draft_discard(fetcher->paths->disks_fd, &fetcher->disk);
}

uint64_t fetcher_stored_bytes(const struct fetcher *fetcher)
{
    return sparse_stored_bytes(fetcher->disk.fd);
}

int fetcher_put_archive(const struct fetcher *fetcher, int fd, struct error *err)
{
    return run(fetcher, "dd bs=1M status=none of=" FETCHER_ARCHIVE, fd, err);
}

static void ignore_warning(const char *line)
{
}

int fetcher_take_files(const struct fetcher *fetcher, int folder_fd, struct error *err)
{
    struct own_fd_path destination = own_fd_path(folder_fd);
    struct copy copy = { FETCHER_FOLDER "/.", destination.text, .is_outward = true,
                         .max_bytes = fetcher->max_bytes, .on_warning = ignore_warning };
    int rc = copy_run(&fetcher->machine, &copy, err);
    if (rc < 0)
        return rc;
    return run(fetcher, "find " FETCHER_FOLDER " -mindepth 1 -delete", -1, err);
}

int fetcher_unpack(const struct fetcher *fetcher, int tarball_fd, int folder_fd, struct error *err)
{
    struct transfer transfer = { .input = { .has_fd = true, .fd = tarball_fd },
                                 .timeout_ms = IMAGE_TRANSFER_TIMEOUT_MS };
    int rc = files_unpack(&fetcher->machine, span_of(FETCHER_FOLDER), &transfer, err);
    if (rc < 0)
        return rc;
    return fetcher_take_files(fetcher, folder_fd, err);
}
