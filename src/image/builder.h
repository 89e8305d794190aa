/*
 * A machine in which buildah runs a Dockerfile. Its disk is the cache of the steps.
 *
 * A step can take over this machine, and so change that cache. Each cache therefore serves the
 * builds of one folder or one tenant. All that comes out of the machine is a stranger's bytes.
 */
#pragma once

#include "blobs/images.h"
#include "image/build_context.h"
#include "image/caches.h"
#include "image/dockerfile.h"
#include "sandbox/exec.h"

struct builder {
    const struct paths *paths;
    struct cache_name cache;
    uint64_t room_bytes;
    struct locked_file disk;
    struct machine machine;
};

#define NO_BUILDER ((struct builder){ .disk = NO_LOCKED_FILE, .machine = NO_MACHINE })

struct builder_spec {
    const char *image; /* The digest of one that has buildah. */
    const char *owner; /* Of the cache. */
    struct boot size;
    uint64_t room_bytes; /* As in struct conversion. */
};

int builder_start(const struct paths *paths, const struct builder_spec *spec, struct builder *out,
                  struct error *err);

/* It keeps the cache if the guest can still write that out. Otherwise the earlier one stays. */
void builder_end(struct builder *builder);

#define auto_builder auto_with(builder_end)

/* What a Dockerfile calls an image that has been added with this digest. */
struct base_name {
    char text[sizeof("localhost/base:") + DIGEST_SIZE];
};

struct base_name builder_base_name(const char *digest);

/* Returns 1 or 0. */
int builder_has_base(const struct builder *builder, const char *digest, struct error *err);

/* The folder has the image in the form of skopeo's `dir:` transport. */
int builder_add_base(const struct builder *builder, const char *digest, int folder_fd,
                     struct error *err);

struct builder_job {
    struct dockerfile dockerfile; /* It names each image as builder_base_name() does. */
    const struct build_context *context;
    const struct buf *policy; /* From network_prepare(). Empty for no network. */
    bool shares_trust;        /* Whether steps need the gateway's or the operator's authority. */
    bool skips_cache;
    uint64_t timeout_ms;
    struct exec_handler handler;
    progress_fn *on_progress;
};

/* Runs the steps. Writes the files that result to `layer_fd`, and adds their settings. */
int builder_run(const struct builder *builder, const struct builder_job *job, int layer_fd,
                struct buf *settings, struct error *err);
