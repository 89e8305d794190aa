/* Making an image. Its files are written by a guest, on a disk that then becomes the image. */
#pragma once

#include "sandbox/image.h"
#include "sandbox/session.h"

struct recipe {
    const char *name;
    /* Its files are the first of these that it has: a tarball's, Debian's, or another image's. */
    int tarball_fd;
    const char *packages;
    const char *from;
    /* Then this script runs as root, if there is one. */
    struct span script;
    uint64_t script_timeout_ms;
    int (*on_script_output)(struct session *session, enum answer type, struct span bytes,
                            struct error *err);
    void *output_data;
    uint64_t vcpus, memory_bytes;
    void (*on_progress)(const char *text);
    /* Either may be NULL: network_prepare()'s work for the script, and who reads its machine's log.
     */
    const struct buf *network;
    void (*on_failure)(const struct places *places, const char *machine);
};

int image_build(const struct places *places, const struct recipe *recipe, struct error *err);

/* As image_find(), but it first builds `base` or `full` if that is missing. */
int image_ensure(const struct places *places, const char *name,
                 void (*on_progress)(const char *text), struct image *out, struct error *err);
