#include "guest/image_settings.h"

#include "base/file.h"
#include "guest/unpack.h"
#include "protocol/agent.h"

#include <fcntl.h>
#include <sys/stat.h>

#define DEFAULT_SETTINGS                                                                           \
    {                                                                                              \
        .user = "1000", .folder = GUEST_WORKSPACE                                                  \
    }

static struct image_settings current = DEFAULT_SETTINGS;

const struct image_settings *image_settings(void)
{
    return &current;
}

struct image_settings image_settings_parse(struct span text)
{
    struct image_settings settings = DEFAULT_SETTINGS;
    for (const char *record; (record = strings_next(&text));) {
        struct span value = span_of(record), key;
        span_cut(&value, '=', &key);
        if (span_is(key, "env"))
            strings_add(&settings.environment, value.data);
        else if (span_is(key, "user"))
            settings.user = value.data;
        else if (span_is(key, "workdir"))
            settings.folder = value.data;
        else if (span_is(key, "start"))
            settings.start = value.data;
        else if (span_is(key, "ready"))
            settings.ready = value.data;
    }
    return settings;
}

/* Servers expect the folders that their packages made there, such as /run/postgresql. */
static void fill_run_folder(void)
{
    if (access(IMAGE_RUN_FOLDER, F_OK) < 0)
        return;

    struct archive *kept = archive_read_disk_new(), *disk = archive_write_disk_new();
    bool is_open = kept && disk && archive_read_disk_open(kept, IMAGE_RUN_FOLDER) == ARCHIVE_OK;
    if (is_open)
        archive_write_disk_set_options(disk, UNPACK_RESTORES);

    struct archive_entry *entry;
    while (is_open && archive_read_next_header(kept, &entry) == ARCHIVE_OK) {
        archive_read_disk_descend(kept);
        auto_buf struct buf path = { 0 };
        buf_printf(&path, "/run%s", archive_entry_pathname(entry) + strlen(IMAGE_RUN_FOLDER));
        archive_entry_copy_pathname(entry, buf_span(&path).data);
        struct error ignored;
        unpack_in_place(kept, entry, disk, &ignored);
    }
    archive_write_free(disk);
    archive_read_free(kept);
}

/* A sandbox whose root has spoilt the file still starts, so that it can be mended. */
void image_settings_load(void)
{
    static struct buf text;
    struct stat info;
    struct error ignored;
    auto_close int fd = open(IMAGE_SETTINGS_FILE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0 || !S_ISREG(info.st_mode))
        return;
    if (file_read_fd(fd, IMAGE_SETTINGS_FILE, 2 * MAX_IMAGE_SETTINGS_BYTES, &text, &ignored) < 0)
        return;

    if (text.len && text.data[text.len - 1])
        buf_add_char(&text, '\0');
    if (!text.failed)
        current = image_settings_parse(buf_span(&text));
    fill_run_folder();
}
