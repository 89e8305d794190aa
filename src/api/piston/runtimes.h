/* The languages, and which versions of them the images have. */
#pragma once

#include "api/piston/version.h"
#include "api/request.h"
#include "service/images/images.h"
#include "service/sandboxes/limited_command.h"

/* Lists are separated by spaces. */
struct runtime {
    const char *language, *aliases, *engine;
    const char *image;
    const char *version_script;
    const char *run; /* The main file follows, unless it is compiled. */
    /* Only if it is compiled. The files with this extension follow the command. */
    const char *compile, *extension;
    bool compiles_one_folder;
};

/* By its name or an alias, or NULL. */
const struct runtime *runtime_named(struct span name);

struct installed {
    struct image image;
    struct version version;
    char version_text[48]; /* Empty if the image lacks it, or is not there. */
};

/* The first time that it meets an image, it boots a machine of the tenant's to ask. */
int runtime_find(struct request *r, const struct runtime *runtime, struct installed *out);
