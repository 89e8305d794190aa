/* What a backup's archive holds. docs/internals/formats.md describes it. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define HEADER_MEMBER "cordon-backup.json"
#define LOST_WRITES_MEMBER "lost-writes"
#define CHECKSUMS_MEMBER "checksums"

enum {
    MEMBER_NAME_SIZE = 288
};

struct backup_header {
    uint64_t created_ms;
    uint64_t stored_bytes; /* An estimate, for showing progress. */
};

void backup_header_encode(const struct backup_header *header, struct buf *out);
int backup_header_decode(struct span text, struct backup_header *out, struct error *err);

/* Refuses a name or a size that no backup has. A name that passes stays within the state folder. */
int member_check(const char *name, uint64_t size_bytes, struct error *err);

/* Adds the file's line to the checksums. An image must have the digest that it is named by. */
int member_add_checksum(const char *name, int fd, struct buf *checksums, struct error *err);
