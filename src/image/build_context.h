/* The files of a folder that a Dockerfile can copy. What is ignored never leaves the host. */
#pragma once

#include "image/dockerignore.h"
#include "sandbox/machine.h"

struct build_context {
    const char *folder;
    struct dockerignore ignore;
};

/* Of its names, modes and contents. As for Docker's cache, the files' times do not count. */
int build_context_digest(const struct build_context *context, char digest[DIGEST_SIZE],
                         struct error *err);

/* `destination` does not exist yet. */
int build_context_send(const struct build_context *context, const struct machine *machine,
                       const char *destination, void (*on_warning)(const char *line),
                       struct error *err);
