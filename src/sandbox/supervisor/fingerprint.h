/* What a saved guest depends on, so that it is restored only where all of that is the same. */
#pragma once

#include "blobs/fingerprints.h"
#include "sandbox/vmm/vmm.h"

/* A restart of the host changes nothing in it. */
int fingerprint_take(const struct vmm_config *config, struct buf *out, struct error *err);
