/* A guest that was saved just after its boot, before it had a disk, and that clones start from. */
#pragma once

#include "blobs/paths.h"
#include "sandbox/vmm/vmm.h"

/*
 * Turns the configuration of a cold boot into that of a clone, and first saves the template if the
 * cache lacks it. Keep `memory_fd` open for as long as the clone runs: others share it from here.
 */
int template_use(const struct paths *paths, int folder_fd, struct vmm_config *config,
                 char key[DIGEST_SIZE], struct error *err);
