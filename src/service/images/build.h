/* Building Cordon's standard images, and images from packages, a tarball or a script. */
#pragma once

#include "image/build.h"
#include "policy/document.h"
#include "service/images/images.h"

struct image_spec {
    const char *name;
    int tarball_fd;       /* Negative unless its files are this tarball's. */
    const char *from;     /* NULL for the default image. */
    struct span packages; /* More of Debian's, each after a comma. */
    struct span script;
    uint64_t script_timeout_ms;
    struct exec_handler script_handler;
    const char *start, *ready;     /* Its start command and readiness check. Either may be NULL. */
    const struct document *policy; /* For the script. It may be NULL. */
    uint64_t vcpus, memory_bytes;  /* Zero for the default. */
};

/* `machine_id` gets that of the machine that did the work, if any, for its network log. */
int images_build(struct service *service, const struct caller *caller,
                 const struct image_spec *spec, struct image *out, char machine_id[ID_SIZE],
                 struct error *err);

enum standard_state images_standard_state(struct service *service, const struct image *image);

/* ---- For the service itself ----------------------------------------------------------------- */

struct recipe image_recipe_standard(const struct context *context,
                                    const struct standard_image *standard);

bool image_is_standard(const char *name);

/* Builds one that is missing. Callers that ask at the same time share one build. */
int image_build_standard(const struct context *context, const char *name, struct image *out,
                         struct error *err);

/* The same whether or not it is there. The recipe is from image_recipe_standard(). */
int image_rebuild_standard(const struct context *context, const struct recipe *recipe,
                           struct error *err);

/*
 * For an image that is about to be used. If it is an outdated standard one, a server starts to
 * build the new one, and any other process gives a notice. It never waits.
 */
void image_renew_if_outdated(const struct context *context, const struct image *image);
