#include "blobs/labels.h"

#include "base/file.h"
#include "base/io.h"
#include "base/json.h"
#include "base/members.h"
#include "base/value_check.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#define FORMAT_VERSION "1"
#define TEXT(field) CHARS_AT(struct label, field), .is_required = true
#define NUMBER(field) NUMBER_AT(struct label, field, 0, INT64_MAX), .is_required = true

enum {
    MAX_LABEL_BYTES = 8192
};

static const struct member members[] = {
    { "sandbox", TEXT(sandbox) },
    { "imageDigest", TEXT(image) },
    { "image", TEXT(image_name) },
    { "tenant", TEXT(tenant) },
    { "name", TEXT(name) },
    { "createdAtMs", NUMBER(created_ms) },
    { "expiresAtMs", NUMBER(expires_ms) },
    { "cpus", NUMBER(vcpus) },
    { "memoryBytes", NUMBER(memory_bytes) },
    { "lifetimeMs", NUMBER(lifetime_ms) },
    { "idleTimeoutMs", NUMBER(idle_ms) },
    { "keepLast", NUMBER(keep_snapshots) },
    { "snapshotExpiryMs", NUMBER(snapshot_ttl_ms) },
    { "persistent", NUMBER(is_persistent) },
    { 0 },
};

struct file_name {
    char text[ID_SIZE + sizeof(".json")];
};

static struct file_name file_name(const char *id)
{
    struct file_name name;
    snprintf(name.text, sizeof(name.text), "%.*s.json", ID_SIZE - 1, id);
    return name;
}

static void encode(const struct label *label, struct buf *json)
{
    buf_add_str(json, "{\"v\":" FORMAT_VERSION);
    for (const struct member *member = members; member->key; member++) {
        const void *field = (const char *)label + member->offset;
        if (member->read == member_read_chars)
            json_add_text_member(json, member->key, field);
        else
            json_add_count_member(json, member->key, MIN(*(const uint64_t *)field, INT64_MAX));
    }
    buf_add_str(json, "}\n");
}

/* In place and under its lock, so that a crash leaves no second file. It is not worth a sync. */
void label_write(const struct paths *paths, const char *id, label_source *describe, void *data)
{
    auto_close int fd =
        openat(paths->labels_fd, file_name(id).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return;

    struct label label;
    auto_buf struct buf json = { 0 };
    if (describe(data, id, &label) == 0)
        encode(&label, &json);
    bool is_written = json.len && !json.failed && io_write(fd, buf_span(&json)) == 0 &&
                      ftruncate(fd, (off_t)json.len) == 0;
    if (!is_written && !label_exists(paths, id))
        label_remove(paths, id);
}

bool label_exists(const struct paths *paths, const char *id)
{
    struct stat info;
    return fstatat(paths->labels_fd, file_name(id).text, &info, 0) == 0 && info.st_size > 0;
}

static bool is_of_volume(const struct label *label)
{
    return label->name[0] && !label->sandbox[0] && !label->image[0];
}

bool label_read(const struct paths *paths, const char *id, struct label *out)
{
    auto_buf struct buf text = { 0 };
    struct error ignored;
    auto_close int fd = openat(paths->labels_fd, file_name(id).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH) < 0 ||
        file_read_fd(fd, id, MAX_LABEL_BYTES, &text, &ignored) < 0)
        return false;

    struct field json = { buf_span(&text) };
    struct label label = { 0 };
    bool is_valid = value_check_plain(json.json, 1, &ignored) == 0 &&
                    members_read_known(&json, members, &label, &ignored) == 0 &&
                    span_is(field_of(&json, "v").json, FORMAT_VERSION) &&
                    (is_digest(label.image) || is_of_volume(&label));
    if (is_valid)
        *out = label;
    return is_valid;
}

void label_remove(const struct paths *paths, const char *id)
{
    unlinkat(paths->labels_fd, file_name(id).text, 0);
}
