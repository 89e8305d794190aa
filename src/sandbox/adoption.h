/* Giving an orphan a row again. */
#pragma once

#include "sandbox/orphans.h"

struct adoption {
    const char *id;
    const char *name;               /* For a disk. NULL for the one that it had, or else its id. */
    const char *image;              /* NULL to have it found. */
    struct sandbox_record defaults; /* The settings of a disk that has no label. */
};

/*
 * A disk goes back to the sandbox of its name, if that has lost its own. Otherwise it becomes a
 * stopped sandbox with no network, and a tenant's if it was one. `outcome` gets a sentence on that.
 */
int orphan_adopt(const struct places *places, const struct adoption *adoption,
                 struct error *outcome);
