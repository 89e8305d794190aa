/*
 * The script's memory, counted. Going over the limit ends the worker on the spot, so no script can
 * catch it, and QuickJS never runs its paths for a failed allocation. The host's address-space
 * limit stands behind this count, for the TypeScript parser and for a worker that no longer keeps
 * it.
 */
#pragma once

#include <quickjs.h>

extern const JSMallocFunctions heap_for_quickjs;

/* For ICU, whose memory counts too. */
void *heap_resize(void *block, size_t size);
void heap_free(void *block);

/* Allows this much on top of what is in use now. */
void heap_limit(JSRuntime *rt, size_t max_bytes);

/*
 * In the zygote, last. It gives up the free blocks between those in use, so that a worker's first
 * allocations share a few new pages, where they would each copy an old one.
 */
void heap_close_gaps(void);
