/*
 * Files in a machine. Paths and archives are the guest's to read, and bytes only pass through.
 * A failure in the guest is ERR_NOT_FOUND or ERR_FILE_FAILED, with its last words as the message.
 */
#pragma once

#include "protocol/files.h"
#include "sandbox/exec.h"

enum {
    MAX_LISTING_BYTES = 16 * 1024 * 1024
};

/* The host's end of a transfer. Any part may be zero. */
struct transfer {
    struct exec_input input;
    int (*write)(void *data, struct span bytes, struct error *err);
    wait_fn *wait;
    void (*on_warning)(const char *line);
    void *data;
    uint64_t timeout_ms;
};

/* Runs a task of the agent's, or a program that does such work. It must exit with 0. */
int transfer_run(const struct machine *machine, const struct start *start,
                 const struct transfer *transfer, struct error *err);

/* The error for one that has ended in any other way. */
int task_explain_failure(const struct exec *exec, struct span last_words, struct error *err);

/* One of the agent's tasks on a path. */
struct file_task {
    enum task type;
    const char *path;
    const char *second; /* Its second argument, or NULL. */
};

int files_run_task(const struct machine *machine, struct file_task task,
                   const struct transfer *transfer, struct error *err);

/* For one that lasts until `out` is closed. It does not wait for the guest. */
int files_start_task(const struct machine *machine, struct file_task task, struct exec *out,
                     struct error *err);

int files_read(const struct machine *machine, const char *path, const struct transfer *transfer,
               struct error *err);

/* Its input is the file's bytes. With a NULL `mode`, a file that exists keeps its own. */
int files_write(const struct machine *machine, const char *path, const uint64_t *mode,
                const struct transfer *transfer, struct error *err);

/* Its input is a tarball. An entry with the default mode leaves an existing file's as it is. */
int files_unpack(const struct machine *machine, struct span folder, const struct transfer *transfer,
                 struct error *err);

typedef int file_entry_fn(void *data, const struct file_entry *entry, struct error *err);

/* For TASK_DESCRIBE_FILE and TASK_LIST_FOLDER. `visit` gets the transfer's data. */
int files_describe(const struct machine *machine, struct file_task task, file_entry_fn *visit,
                   const struct transfer *transfer, struct error *err);
