/* The JSON documents of an OCI or a Docker image. They are a stranger's bytes. */
#pragma once

#include "base/buf.h"
#include "base/id.h"

struct descriptor {
    char digest[DIGEST_SIZE];
    uint64_t size_bytes;
};

struct manifest {
    struct descriptor config;
    struct buf layers; /* An array of struct descriptor, from the lowest. */
};

void manifest_free(struct manifest *manifest);

#define auto_manifest auto_with(manifest_free)

/* ERR_TOO_LARGE past a limit, and ERR_UNSUPPORTED for what is no container image. */
int manifest_parse(struct span json, struct manifest *out, struct error *err);

/*
 * Returns 0 if it is no index, or 1 with its first entry that could be for a guest. If none could,
 * it fails and names those that there are.
 */
int index_find_entry(struct span json, struct descriptor *out, struct error *err);

/* Adds its ENV, USER and WORKDIR as IMAGE_SETTINGS_FILE has them. It refuses another platform. */
int config_parse(struct span json, struct buf *settings, struct error *err);

/* The labels of a configuration that name a start command, and its readiness check. */
#define START_LABEL "cordon.start"
#define READY_LABEL "cordon.ready"
