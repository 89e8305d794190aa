/* What the agent's tasks print about files: records, each of which is one field. */
#pragma once

#include "base/reader.h"

#include <limits.h>

/* A file has a name like this while it is being written. */
#define UNFINISHED_FILE_PREFIX ".cordon-"

enum {
    MAX_FILE_RECORD_BYTES = 2 * PATH_MAX + 64
};

/* From TASK_DESCRIBE_FILE and TASK_LIST_FOLDER. Neither follows a link that it describes. */
struct file_entry {
    uint32_t mode; /* With its type, as stat() gives it. */
    uint32_t uid, gid;
    uint64_t size_bytes, modified_ms;
    struct span name, target; /* The second is a link's. */
};

static inline void file_entry_encode(struct buf *out, const struct file_entry *entry)
{
    buf_add_u32(out, entry->mode);
    buf_add_u32(out, entry->uid);
    buf_add_u32(out, entry->gid);
    buf_add_u64(out, entry->size_bytes);
    buf_add_u64(out, entry->modified_ms);
    buf_add_field(out, entry->name);
    buf_add_field(out, entry->target);
}

static inline bool file_entry_decode(struct reader *in, struct file_entry *out)
{
    return read_u32(in, &out->mode) && read_u32(in, &out->uid) && read_u32(in, &out->gid) &&
           read_u64(in, &out->size_bytes) && read_u64(in, &out->modified_ms) &&
           read_field(in, &out->name) && read_field(in, &out->target) && reader_done(in);
}

enum file_change_type {
    CHANGE_READY, /* The first. Every later change is reported. */
    CHANGE_CREATED,
    CHANGE_MODIFIED,
    CHANGE_REMOVED,
    CHANGE_MISSED, /* Some changes were not seen. */
    CHANGE_TYPE_END
};

/* From TASK_WATCH_FOLDER. */
struct file_change {
    uint8_t type;
    struct span path; /* From the folder that is watched. Empty for the first and the last type. */
};

static inline void file_change_encode(struct buf *out, const struct file_change *change)
{
    buf_add_u8(out, change->type);
    buf_add_field(out, change->path);
}

static inline bool file_change_decode(struct reader *in, struct file_change *out)
{
    return read_u8(in, &out->type) && out->type < CHANGE_TYPE_END && read_field(in, &out->path) &&
           reader_done(in);
}
