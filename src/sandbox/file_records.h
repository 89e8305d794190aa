/* Takes apart what a guest's task prints about files, which comes in pieces and is hostile. */
#pragma once

#include "base/error.h"
#include "protocol/files.h"

/* Zero is an empty one. */
struct file_records {
    struct buf pending;
    size_t taken_bytes;
};

/* What was taken before this no longer lasts. */
int file_records_add(struct file_records *records, struct span bytes, struct error *err);

/*
 * Each returns 1, or 0 until more has come. A name that is more than one component, or a path that
 * leads out of its folder, is ERR_FILE_FAILED like any other nonsense.
 */
int file_records_take_entry(struct file_records *records, struct file_entry *out,
                            struct error *err);
int file_records_take_change(struct file_records *records, struct file_change *out,
                             struct error *err);

void file_records_free(struct file_records *records);
