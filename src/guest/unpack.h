/* What the tasks that read and write tarballs share. */
#pragma once

#include "base/error.h"

#include <archive.h>
#include <archive_entry.h>

enum {
    TARBALL_READ_BYTES = 256 * 1024,
    UNPACK_LACKS_PADDING = 1,
    UNPACK_RESTORES =
        ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR
};

/* Enters the root, where this process then sees the disk's own /dev, /proc, /sys and /run. */
int unpack_hide_kernel_mounts(struct error *err);

/*
 * Writes the entry that `from` has just read, with its contents. Returns UNPACK_LACKS_PADDING if
 * the tarball ends with their last byte.
 */
int unpack_in_place(struct archive *from, struct archive_entry *entry, struct archive *disk,
                    struct error *err);
