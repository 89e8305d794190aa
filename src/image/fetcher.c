#include "image/fetcher.h"

#include "base/helpers.h"
#include "blobs/sparse.h"
#include "image/limits.h"
#include "sandbox/copy.h"
#include "sandbox/files.h"

#include <fcntl.h>
#include <sys/file.h>

/* skopeo gives a blob its name once that is whole and synced. The tag may have moved meanwhile. */
static const char resume_script[] =
    "cd " FETCHER_FOLDER "\n"
    "[ \"$(cat ../digest)\" = \"$0\" ] || rm -rf blobs\n"
    "find . -mindepth 1 -maxdepth 1 ! -name blobs -exec rm -rf {} +\n"
    "echo \"$0\" >../digest\n"
    "sync\n";

/* A negative `input_fd` is none. */
static int run_words(const struct fetcher *fetcher, const struct words *words, int input_fd,
                     struct error *err)
{
    if (words->text.failed)
        return fail_memory(err);

    struct start start = { TASK_PROGRAM, .user = span_of("root"),
                           .arguments = buf_span(&words->text) };
    struct transfer transfer = { .input = { .has_fd = input_fd >= 0, .fd = input_fd },
                                 .timeout_ms = IMAGE_TRANSFER_TIMEOUT_MS };
    return transfer_run(&fetcher->machine, &start, &transfer, err);
}

/* `line` has space-separated words. */
static int run(const struct fetcher *fetcher, const char *line, int input_fd, struct error *err)
{
    auto_words struct words words = { 0 };
    words_add_all(&words, line);
    return run_words(fetcher, &words, input_fd, err);
}

/* Returns it, locked, unless another job has it or its size no longer suits the quota. */
static int claim_cache(const struct fetcher *fetcher)
{
    auto_close int fd = openat(fetcher->paths->builds_fd, fetcher->cache.text, O_RDWR | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return -1;
    uint64_t wanted_bytes = fetcher->max_bytes + SPARE_DISK_BYTES;
    if (sparse_size(fd) >= wanted_bytes - SPARE_DISK_BYTES / 2 &&
        sparse_size(fd) <= 2 * wanted_bytes)
        return take_fd(&fd);

    unlinkat(fetcher->paths->builds_fd, fetcher->cache.text, 0);
    return -1;
}

static int open_disk(struct fetcher *fetcher, const struct fetcher_spec *spec, struct boot *boot,
                     struct error *err)
{
    fetcher->disk.fd = claim_cache(fetcher);
    fetcher->keeps_layers = fetcher->disk.fd >= 0;
    if (fetcher->keeps_layers)
        return id_new(fetcher->disk.id, err);

    uint64_t needed_bytes = spec->max_bytes;
    if (spec->archive_bytes)
        needed_bytes += spec->archive_bytes + spec->max_bytes;
    boot->format_bytes = disk_bytes_for_room(needed_bytes, UINT64_MAX);
    return draft_create(fetcher->paths->builds_fd, &fetcher->disk, err);
}

int fetcher_start(const struct paths *paths, const struct fetcher_spec *spec, struct fetcher *out,
                  struct error *err)
{
    out->paths = paths;
    out->max_bytes = spec->max_bytes;
    out->cache = spec->cache;
    struct boot boot = { DEFAULT_VCPUS, DEFAULT_MEMORY_BYTES };
    int rc = open_disk(out, spec, &boot, err);
    if (rc < 0)
        return rc;

    rc = machine_boot(paths, &out->disk, spec->image, boot, &out->machine, err);
    if (rc < 0) {
        /* A cache that is broken must not fail the next pull too. */
        fetcher_drop_layers(out);
        return rc;
    }

    rc = machine_set_policy(&out->machine, spec->policy, err);
    if (rc < 0)
        return rc;

    struct transfer transfer = { { spec->logins.len ? spec->logins : span_of("{}") } };
    rc = files_write(&out->machine, FETCHER_LOGINS, NULL, &transfer, err);
    if (rc < 0)
        return rc;
    return run(out, "mkdir -p " FETCHER_FOLDER, -1, err);
}

void fetcher_end(struct fetcher *fetcher)
{
    /* So that the names of the last layers reach the disk. */
    struct error ignored;
    if (fetcher->keeps_layers && fetcher->machine.pid)
        run(fetcher, "sync", -1, &ignored);
    machine_end(&fetcher->machine);
    if (fetcher->paths)
        draft_discard(fetcher->paths->builds_fd, &fetcher->disk);
}

int fetcher_keep_layers(struct fetcher *fetcher, const char *digest, struct error *err)
{
    auto_words struct words words = { 0 };
    words_add_all(&words, "sh -ec");
    words_add(&words, "%s", resume_script);
    words_add(&words, "%s", digest);
    int rc = run_words(fetcher, &words, -1, err);
    if (rc < 0) {
        fetcher_drop_layers(fetcher);
        return rc;
    }

    /* Where the link fails, as when another job has made its own, this pull cannot be resumed. */
    int folder_fd = fetcher->paths->builds_fd;
    struct draft_name draft = draft_name(fetcher->disk.id);
    if (!fetcher->keeps_layers)
        fetcher->keeps_layers =
            linkat(folder_fd, draft.text, folder_fd, fetcher->cache.text, 0) == 0;
    return 0;
}

void fetcher_drop_layers(struct fetcher *fetcher)
{
    if (fetcher->keeps_layers)
        unlinkat(fetcher->paths->builds_fd, fetcher->cache.text, 0);
    fetcher->keeps_layers = false;
}

uint64_t fetcher_stored_bytes(const struct fetcher *fetcher)
{
    return sparse_stored_bytes(fetcher->disk.fd);
}

int fetcher_put_archive(const struct fetcher *fetcher, int fd, struct error *err)
{
    return run(fetcher, "dd bs=1M status=none of=" FETCHER_ARCHIVE, fd, err);
}

int fetcher_take_files(const struct fetcher *fetcher, int folder_fd, struct error *err)
{
    struct own_fd_path destination = own_fd_path(folder_fd);
    struct copy copy = { FETCHER_FOLDER "/.", destination.text, .is_outward = true,
                         .max_bytes = fetcher->max_bytes };
    int rc = copy_run(&fetcher->machine, &copy, err);
    if (rc < 0 || fetcher->keeps_layers)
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
