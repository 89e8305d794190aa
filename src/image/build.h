/* Making an image. Its files are written by a guest, on a disk that then becomes the image. */
#pragma once

#include "blobs/images.h"
#include "image/standard.h"
#include "sandbox/exec.h"

struct recipe {
    const char *name;
    /* Its files are the first of these that it has: a tarball's, Debian's, or another image's. */
    int tarball_fd;
    const char *debian_suite, *packages;
    const char *from_digest;
    /* Then it gets what this standard image adds, if that is not NULL. */
    const struct standard_image *standard;
    bool parent_lacks_uv;
    /* Then this script runs as root, if there is one. */
    struct span script;
    uint64_t script_timeout_ms;
    struct exec_handler script_handler;
    const struct buf *policy;  /* From network_prepare(), for the script. Empty for no network. */
    const char *start, *ready; /* Unless the first is NULL, they replace any that it has. */
    uint64_t vcpus, memory_bytes;
    void (*on_progress)(const char *text);
    int progress_fd; /* Unless zero, as in struct build_progress. */
};

/* `machine_id` gets the id of the machine that did the work, under which its network log is. */
int image_build(const struct paths *paths, const struct recipe *recipe, char machine_id[ID_SIZE],
                struct error *err);
