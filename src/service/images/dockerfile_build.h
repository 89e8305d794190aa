/* One build of a Dockerfile, for the operator or for a tenant. It gives the result no name. */
#pragma once

#include "image/build_context.h"
#include "image/fetcher.h"
#include "image/standard.h"
#include "service/images/dockerfile.h"

#define BUILD_MEMORY_BYTES (UINT64_C(2) << 30)

struct dockerfile_build {
    const struct context *context;
    const struct dockerfile_spec *spec;
    /* Only a tenant's has these. */
    const char *job;
    const struct fetcher *fetcher;
    uint64_t room_bytes;

    /* The rest is from dockerfile_build_prepare(). */
    char inputs[DIGEST_SIZE];      /* The digest of all that decides the result. */
    bool may_reuse_result;         /* Of an earlier build with the same inputs. */
    char target[IMAGE_NAME_SIZE];  /* As the Dockerfile spells it. */
    char *folder;                  /* Absolute. */
    struct buf path, text;         /* Of the Dockerfile. */
    struct buf bases, pinned_text; /* From bases_resolve(). */
    struct build_context files;
    struct boot size;
    struct buf policy;
    bool shares_trust;
};

void dockerfile_build_free(struct dockerfile_build *build);

#define auto_dockerfile_build auto_with(dockerfile_build_free)

/* Reads its files, and finds what its images' names stand for now. */
int dockerfile_build_prepare(struct dockerfile_build *build, struct error *err);

/*
 * Returns what image_store() does. If the files have changed meanwhile, `inputs` becomes a value
 * that no later build can have.
 */
int dockerfile_build_run(struct dockerfile_build *build, char image[DIGEST_SIZE],
                         char machine_id[ID_SIZE], struct error *err);
