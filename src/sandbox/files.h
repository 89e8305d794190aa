/*
 * Files in a machine. Paths and archives are the guest's to read, and bytes only pass through.
 * A failure in the guest is ERR_NOT_FOUND or ERR_FILE_FAILED, with its last words as the message.
 */
#pragma once

#include "sandbox/exec.h"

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

int files_read(const struct machine *machine, const char *path, const struct transfer *transfer,
               struct error *err);

/* Its input is the file's bytes. With a NULL `mode`, a file that exists keeps its own. */
int files_write(const struct machine *machine, const char *path, const uint64_t *mode,
                const struct transfer *transfer, struct error *err);

/* Its input is a tarball. An entry with the default mode leaves an existing file's as it is. */
int files_unpack(const struct machine *machine, struct span folder, const struct transfer *transfer,
                 struct error *err);

int files_make_folder(const struct machine *machine, const char *path, bool makes_parents,
                      const struct transfer *transfer, struct error *err);
