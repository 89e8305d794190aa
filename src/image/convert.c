#include "image/convert.h"

#include "base/folder.h"
#include "base/time.h"
#include "blobs/images.h"
#include "blobs/sparse.h"
#include "image/limits.h"
#include "sandbox/files.h"

#include <inttypes.h>

enum {
    FINISH_TIMEOUT_MS = 2 * 60 * 1000,
    MAX_REPORT_BYTES = 64
};

/* How much more the image may unpack to. */
struct allowance {
    uint64_t bytes, entries;
    uint64_t deadline_ms;
};

static int open_downloaded_layer(const void *data, size_t index, struct error *err)
{
    const struct download *download = data;
    const struct descriptor *layers = buf_items(&download->manifest.layers, struct descriptor);
    return download_open_blob(download, layers[index].digest, err);
}

struct conversion conversion_of_download(const struct download *download, progress_fn *on_progress)
{
    return (struct conversion){
        .layer_count = buf_count(&download->manifest.layers, struct descriptor),
        /* Not the manifest's word for it, which a bomb could raise. */
        .packed_bytes = folder_count_bytes(download->folder_fd, "."),
        .open_layer = open_downloaded_layer,
        .data = download,
        .settings = buf_span(&download->settings),
        .on_progress = on_progress,
    };
}

static int keep_report(void *report, struct span bytes, struct error *err)
{
    if (((struct buf *)report)->len + bytes.len > MAX_REPORT_BYTES)
        return fail(err, ERR_GUEST_FAILED, "the guest's report is too long");
    buf_add_span(report, bytes);
    return 0;
}

static int unpack_layer(const struct machine *machine, int layer_fd, struct allowance *left,
                        struct error *err)
{
    auto_buf struct buf arguments = { 0 };
    auto_buf struct buf report = { 0 };
    buf_printf(&arguments, "%" PRIu64 "%c%" PRIu64 "%c", left->bytes, '\0', left->entries, '\0');
    uint64_t now_ms = monotonic_us() / 1000;
    struct start start = { TASK_UNPACK_LAYER, .arguments = buf_span(&arguments) };
    struct transfer transfer = { .input = { .has_fd = true, .fd = layer_fd },
                                 .write = keep_report,
                                 .data = &report,
                                 .timeout_ms = MAX(left->deadline_ms, now_ms + 1) - now_ms };
    int rc = transfer_run(machine, &start, &transfer, err);
    if (rc < 0)
        return rc;

    struct span entries = buf_span(&report), bytes;
    span_cut(&entries, ' ', &bytes);
    if (!span_to_number(bytes, left->bytes, &left->bytes) ||
        !span_to_number(entries, left->entries, &left->entries))
        return fail(err, ERR_GUEST_FAILED, "the guest's report is malformed");
    return 0;
}

static int unpack_layers(const struct machine *machine, const struct conversion *conversion,
                         struct error *err)
{
    uint64_t max_bytes = FREE_UNPACKED_BYTES + MAX_EXPANSION * conversion->packed_bytes;
    uint64_t max_entries = FREE_ENTRIES + conversion->packed_bytes / PACKED_BYTES_PER_ENTRY;
    struct allowance left = { MIN(max_bytes, MAX_UNPACKED_BYTES),
                              MIN(max_entries, (uint64_t)MAX_IMAGE_ENTRIES),
                              monotonic_us() / 1000 + IMAGE_TRANSFER_TIMEOUT_MS };
    for (size_t i = 0; i < conversion->layer_count; i++) {
        auto_close int fd = conversion->open_layer(conversion->data, i, err);
        if (fd < 0)
            return fd;

        char line[96];
        snprintf(line, sizeof(line), "unpacking layer %zu of %zu (%.1f MiB)...", i + 1,
                 conversion->layer_count, (double)sparse_size(fd) / (1 << 20));
        conversion->on_progress(line);
        int rc = unpack_layer(machine, fd, &left, err);
        if (rc == ERR_FILE_FAILED || rc == ERR_NOT_FOUND)
            return fail(err, ERR_INVALID, "layer %zu: %s", i + 1, err->message);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int fill_disk(const struct paths *paths, const struct conversion *conversion,
                     const struct locked_file *disk, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    struct boot boot = { DEFAULT_VCPUS, DEFAULT_MEMORY_BYTES,
                         disk_bytes_for_room(conversion->room_bytes, IMAGE_DISK_BYTES) };
    int rc = machine_boot(paths, disk, NULL, boot, &machine, err);
    if (rc < 0)
        return rc;

    rc = unpack_layers(&machine, conversion, err);
    if (rc < 0)
        return rc;

    struct start start = { TASK_FINISH_IMAGE, .user = span_of("root") };
    struct transfer transfer = { { conversion->settings }, .timeout_ms = FINISH_TIMEOUT_MS };
    rc = transfer_run(&machine, &start, &transfer, err);
    if (rc < 0)
        return rc;

    auto_close int freeze_fd = machine_freeze(&machine, err);
    machine_end(&machine);
    return MIN(freeze_fd, 0);
}

static const char *folder_of(struct span settings)
{
    for (const char *record; (record = strings_next(&settings));)
        if (span_starts(span_of(record), "workdir="))
            return record + strlen("workdir=");
    return "";
}

int image_convert(const struct paths *paths, const struct conversion *conversion,
                  char digest[DIGEST_SIZE], struct error *err)
{
    struct locked_file disk = NO_LOCKED_FILE;
    int rc = draft_create(paths->disks_fd, &disk, err);
    if (rc < 0)
        return rc;

    rc = fill_disk(paths, conversion, &disk, err);
    if (rc == 0)
        rc = image_write_folder(disk.fd, folder_of(conversion->settings), err);
    if (rc == 0)
        rc = image_store(paths, disk.fd, digest, err);
    draft_discard(paths->disks_fd, &disk);
    return rc;
}
