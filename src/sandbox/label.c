#include "sandbox/label.h"

#include "base/io.h"
#include "base/json.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

enum {
    FORMAT_VERSION = 1
};

// clang-format off
#define TEXT(field) offsetof(struct label, field), sizeof(((struct label *)NULL)->field)
#define NUMBER(field) offsetof(struct label, field), 0
// clang-format on

static const struct member {
    const char *key;
    size_t offset;
    size_t text_size; /* Zero for a number. */
} members[] = {
    { "sandbox", TEXT(sandbox) },
    { "imageDigest", TEXT(image) },
    { "image", TEXT(image_name) },
    { "tenant", TEXT(tenant) },
    { "name", TEXT(box_name) },
    { "createdAtMs", NUMBER(created_ms) },
    { "expiresAtMs", NUMBER(expires_ms) },
    { "cpus", NUMBER(vcpus) },
    { "memoryBytes", NUMBER(memory_bytes) },
    { "lifetimeMs", NUMBER(lifetime_ms) },
    { "idleTimeoutMs", NUMBER(idle_ms) },
    { "keepLast", NUMBER(keep_snapshots) },
    { "snapshotExpiryMs", NUMBER(snapshot_ttl_ms) },
    { "persistent", NUMBER(is_persistent) },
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

static int describe_disk(struct cordon_store *store, const char *id, struct label *out)
{
    struct error ignored;
    struct sandbox_record record;
    int rc = sandboxes_find_by_disk(store, id, &record, &ignored);
    if (rc < 0)
        return rc;

    struct box box = { 0 };
    rc = boxes_find_by_id(store, record.name, &box, &ignored);
    if (rc < 0 && rc != -ENOENT)
        return rc;

    *out = (struct label){ .created_ms = record.created_ms,
                           .vcpus = record.vcpus,
                           .memory_bytes = record.memory_bytes,
                           .lifetime_ms = record.lifetime_ms,
                           .idle_ms = record.idle_ms,
                           .keep_snapshots = record.keep_snapshots,
                           .snapshot_ttl_ms = record.snapshot_ttl_ms,
                           .is_persistent = box.is_persistent && box.session[0] };
    COPY_TEXT(out->sandbox, record.name);
    COPY_TEXT(out->image, record.image);
    COPY_TEXT(out->image_name, record.image_name);
    COPY_TEXT(out->tenant, box.tenant);
    COPY_TEXT(out->box_name, box.name);
    return 0;
}

static int describe_snapshot(struct cordon_store *store, const char *id, struct label *out)
{
    struct error ignored;
    struct snapshot_record record;
    int rc = snapshots_find(store, id, &record, &ignored);
    if (rc < 0)
        return rc;

    *out = (struct label){ .created_ms = record.created_ms, .expires_ms = record.expires_ms };
    COPY_TEXT(out->sandbox, record.sandbox);
    COPY_TEXT(out->image, record.image);
    COPY_TEXT(out->image_name, record.image_name);
    COPY_TEXT(out->tenant, record.tenant);
    return 0;
}

static void encode(const struct label *label, struct buf *json)
{
    buf_printf(json, "{\"v\":%d", FORMAT_VERSION);
    for (const struct member *member = members; member < members + ARRAY_LEN(members); member++) {
        const void *field = (const char *)label + member->offset;
        if (member->text_size)
            json_add_text_member(json, member->key, field);
        else
            json_add_count_member(json, member->key, MIN(*(const uint64_t *)field, INT64_MAX));
    }
    buf_add_str(json, "}\n");
}

static bool decode_member(const json_t *value, const struct member *member, void *field)
{
    if (!member->text_size) {
        *(uint64_t *)field = (uint64_t)json_integer_value(value);
        return json_is_integer(value) && json_integer_value(value) >= 0;
    }
    if (!json_is_string(value) || json_string_length(value) >= member->text_size)
        return false;
    memcpy(field, json_string_value(value), json_string_length(value) + 1);
    return true;
}

/* In place and under its lock, so that a crash leaves no second file. It is not worth a sync. */
void label_write(const struct places *places, const char *id)
{
    auto_close int fd =
        openat(places->labels_fd, file_name(id).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return;

    struct label label;
    int rc = describe_disk(places->store, id, &label);
    if (rc == -ENOENT)
        rc = describe_snapshot(places->store, id, &label);

    auto_buf struct buf json = { 0 };
    if (rc == 0)
        encode(&label, &json);
    bool is_written = rc == 0 && !json.failed && io_write(fd, buf_span(&json)) == 0 &&
                      ftruncate(fd, (off_t)json.len) == 0;
    if (!is_written && !label_exists(places, id))
        label_remove(places, id);
}

bool label_exists(const struct places *places, const char *id)
{
    struct stat info;
    return fstatat(places->labels_fd, file_name(id).text, &info, 0) == 0 && info.st_size > 0;
}

bool label_read(const struct places *places, const char *id, struct label *out)
{
    auto_close int fd = openat(places->labels_fd, file_name(id).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH) < 0)
        return false;
    json_auto_t *json = json_loadfd(fd, 0, NULL);
    if (json_integer_value(json_object_get(json, "v")) != FORMAT_VERSION)
        return false;

    struct label label = { 0 };
    for (const struct member *member = members; member < members + ARRAY_LEN(members); member++) {
        const json_t *value = json_object_get(json, member->key);
        if (!decode_member(value, member, (char *)&label + member->offset))
            return false;
    }
    if (!is_digest(label.image))
        return false;
    *out = label;
    return true;
}

void label_remove(const struct places *places, const char *id)
{
    unlinkat(places->labels_fd, file_name(id).text, 0);
}
