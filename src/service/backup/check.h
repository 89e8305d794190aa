/* What the checks share. Each may run beside any number of writers, and changes nothing. */
#pragma once

#include "service/backup/backup.h"
#include "store/store.h"

struct checker {
    int home_fd;
    struct cordon_store *store;
    struct check_report *report;
    bool has_verified_images;
};

void fault_add(struct buf *faults, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Runs every check that needs a whole database of this version. */
void check_contents(const struct checker *checker);

/* Each adds to `faults`, and fails if it cannot go on. check_files.c has the first three. */
int check_files(const struct checker *checker, struct buf *faults, struct error *err);
int check_orphans(const struct checker *checker, struct buf *faults, struct error *err);
int check_permissions(const struct checker *checker, struct buf *faults, struct error *err);
int check_sealed(const struct checker *checker, struct buf *faults, struct error *err);
int check_ledgers(const struct checker *checker, struct buf *faults, struct error *err);
