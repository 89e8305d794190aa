/* Backing up, restoring and checking the state folder. All three are for the operator alone. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct backup_spec {
    const char *path; /* NULL to write to `fd`. */
    int fd;
    bool replaces;
    void (*on_notice)(const char *text);
};

/* Returns how many files it had to leave out, or to copy while they were changing. */
int backup_create(const struct backup_spec *spec, struct error *err);

struct restore_spec {
    int fd;
    bool was_unused_since; /* Nothing has run on the original after the backup began. */
    void (*on_notice)(const char *text);
};

/* On failure the state folder is as it was. */
int backup_restore(const struct restore_spec *spec, struct error *err);

enum check_kind {
    CHECK_DATABASE,
    CHECK_REFERENCES,
    CHECK_FILES,
    CHECK_SEALED,
    CHECK_LEDGERS,
    CHECK_ORPHANS,
    CHECK_PERMISSIONS,
    CHECK_KIND_COUNT
};

struct check_result {
    const char *name;
    bool has_run;      /* Most need a database that is whole. */
    struct buf faults; /* A list of strings. */
};

struct check_report {
    struct check_result results[CHECK_KIND_COUNT];
};

/* It fails only if there is nothing to check. What is wrong is in the report. */
int state_check(struct check_report *report, struct error *err);

void check_report_free(struct check_report *report);

#define auto_check_report auto_with(check_report_free)
