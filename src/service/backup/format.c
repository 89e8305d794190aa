#include "service/backup/format.h"

#include "base/home.h"
#include "base/json.h"
#include "blobs/sparse.h"
#include "cordon.h"

#include <jansson.h>

#define GIB (UINT64_C(1) << 30)
#define TIB (UINT64_C(1) << 40)
/* In the year 10889. */
#define MAX_TIME_MS (INT64_C(1) << 48)

enum {
    FORMAT_VERSION = 1
};

static bool is_empty(const char *rest)
{
    return !rest[0];
}

static bool is_id(const char *rest)
{
    char id[ID_SIZE];
    return id_parse(rest, "", id);
}

static bool is_log_name(const char *rest)
{
    static const char allowed[] =
        "-_.:@abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    size_t len = strlen(rest);
    return len > 0 && len < 256 && rest[0] != '.' && strspn(rest, allowed) == len;
}

static const struct {
    const char *prefix;
    bool (*is_rest)(const char *rest);
    uint64_t max_bytes;
} members[] = {
    { HEADER_MEMBER, is_empty, 4096 },           { HOME_STORE_FILE, is_empty, 16 * TIB },
    { HOME_KEY_FILE, is_empty, HOME_KEY_BYTES }, { DISKS_FOLDER "/", is_id, 16 * TIB },
    { SNAPSHOTS_FOLDER "/", is_id, 16 * TIB },   { VOLUMES_FOLDER "/", is_id, 16 * TIB },
    { PINS_FOLDER "/", is_digest, 16 * TIB },    { LOGS_FOLDER "/", is_log_name, GIB },
    { LOST_WRITES_MEMBER, is_empty, GIB / 64 },  { CHECKSUMS_MEMBER, is_empty, GIB / 4 },
};

int member_check(const char *name, uint64_t size_bytes, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(members); i++) {
        const char *prefix = members[i].prefix;
        if (!span_starts(span_of(name), prefix) || !members[i].is_rest(name + strlen(prefix)))
            continue;
        if (size_bytes > members[i].max_bytes)
            return fail(err, ERR_DAMAGED, "%s is too large for a backup", name);
        return 0;
    }
    return fail(err, ERR_DAMAGED, "\"%.200s\" does not belong in a backup", name);
}

int member_add_checksum(const char *name, int fd, struct buf *checksums, struct error *err)
{
    char digest[DIGEST_SIZE];
    int rc = sparse_digest(fd, digest);
    if (rc < 0)
        return fail_errno(err, rc, "cannot read %s", name);

    bool is_image = span_starts(span_of(name), PINS_FOLDER "/");
    if (is_image && strcmp(name + strlen(PINS_FOLDER "/"), digest) != 0)
        return fail(err, ERR_DAMAGED, "%s is damaged: it does not have that digest", name);

    buf_printf(checksums, "%s %s\n", digest, name);
    return checksums->failed ? fail_memory(err) : 0;
}

void backup_header_encode(const struct backup_header *header, struct buf *out)
{
    buf_printf(out, "{\"v\":%d", FORMAT_VERSION);
    json_add_text_member(out, "cordon", CORDON_VERSION);
    json_add_count_member(out, "createdAtMs", header->created_ms);
    json_add_count_member(out, "storedBytes", header->stored_bytes);
    buf_add_str(out, "}\n");
}

int backup_header_decode(struct span text, struct backup_header *out, struct error *err)
{
    json_auto_t *json = json_loadb(text.data, text.len, JSON_REJECT_DUPLICATES, NULL);
    json_int_t version = json_integer_value(json_object_get(json, "v"));
    if (version > FORMAT_VERSION)
        return fail(err, ERR_VERSION, "the backup has version %lld, and needs a later Cordon",
                    version);

    json_int_t created_ms = json_integer_value(json_object_get(json, "createdAtMs"));
    json_int_t stored_bytes = json_integer_value(json_object_get(json, "storedBytes"));
    if (version < 1 || created_ms < 1 || created_ms > MAX_TIME_MS || stored_bytes < 0)
        return fail(err, ERR_DAMAGED, "the backup's " HEADER_MEMBER " is damaged");
    *out = (struct backup_header){ (uint64_t)created_ms, (uint64_t)stored_bytes };
    return 0;
}
