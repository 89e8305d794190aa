/* Images from Dockerfiles. */
#pragma once

#include "policy/document.h"
#include "sandbox/exec.h"
#include "service/images/images.h"

struct dockerfile_spec {
    const char *folder;
    const char *file;      /* NULL for the folder's Dockerfile. "-" is standard input. */
    const char *tag;       /* A name or a reference. It may be NULL. */
    bool is_shared;        /* Tenants may then use it by that reference. */
    const char *target;    /* NULL for the last stage. */
    struct span arguments; /* NAME=VALUE, each with its NUL. */
    bool skips_cache;
    const struct document *policy; /* For the steps. It may be NULL. */
    uint64_t timeout_ms;
    struct exec_handler handler;
    uint64_t vcpus, memory_bytes; /* Zero for the default. */
};

/* `machine_id` gets that of the machine that ran the steps, if any, for its network log. */
int images_build_dockerfile(struct service *service, const struct caller *caller,
                            const struct dockerfile_spec *spec, struct image *out,
                            char machine_id[ID_SIZE], struct error *err);
