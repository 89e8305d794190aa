#include "worker/heap.h"

#include "worker/channel.h"

#include <malloc.h>

/* What malloc keeps in front of each block. */
enum {
    BLOCK_OVERHEAD = sizeof(size_t),
    GC_FLOOR_DIVISOR = 32,
    FIRST_GC_DIVISOR = 8
};

static size_t used_bytes, limit_bytes = SIZE_MAX / 2, collect_at_bytes = SIZE_MAX / 4;
static JSRuntime *runtime;

static size_t block_bytes(const void *block)
{
    return block ? malloc_usable_size((void *)block) + BLOCK_OVERHEAD : 0;
}

void *heap_resize(void *block, size_t size)
{
    size_t others = used_bytes - block_bytes(block);
    require_memory(size <= limit_bytes && others + size <= limit_bytes);
    block = block ? realloc(block, size) : malloc(size);
    require_memory(block);
    used_bytes = others + block_bytes(block);
    return block;
}

void heap_free(void *block)
{
    used_bytes -= block_bytes(block);
    free(block);
}

/* Halfway from here to the limit, but not so near that a full heap does nothing but collect. */
static size_t next_collection_bytes(void)
{
    size_t room = limit_bytes > used_bytes ? limit_bytes - used_bytes : 0;
    return used_bytes + MAX(room / 2, limit_bytes / GC_FLOOR_DIVISOR);
}

static void *engine_realloc(JSMallocState *state, void *block, size_t size)
{
    if (size == 0) {
        heap_free(block);
        block = NULL;
    } else {
        block = heap_resize(block, size);
    }
    state->malloc_size = used_bytes;

    /*
     * QuickJS collects cycles when the heap has grown by half, which near the limit is too late:
     * garbage would end a script whose live data fits.
     */
    if (used_bytes > collect_at_bytes) {
        JS_SetGCThreshold(runtime, 0);
        collect_at_bytes = next_collection_bytes();
    }
    return block;
}

static void *engine_malloc(JSMallocState *state, size_t size)
{
    return engine_realloc(state, NULL, MAX(size, 1U));
}

static void engine_free(JSMallocState *state, void *block)
{
    heap_free(block);
    state->malloc_size = used_bytes;
    collect_at_bytes = MIN(collect_at_bytes, next_collection_bytes());
}

static size_t engine_usable_size(const void *block)
{
    return malloc_usable_size((void *)block);
}

const JSMallocFunctions heap_for_quickjs = { engine_malloc, engine_free, engine_realloc,
                                             engine_usable_size };

void heap_limit(JSRuntime *rt, size_t max_bytes)
{
    runtime = rt;
    limit_bytes = used_bytes + max_bytes;
    collect_at_bytes = next_collection_bytes();
    /* Most scripts end before they have used this much, and a collection would touch every page. */
    JS_SetGCThreshold(runtime, used_bytes + max_bytes / FIRST_GC_DIVISOR);
}

void heap_close_gaps(void)
{
#ifndef CORDON_SANITIZE
    /* Larger than any gap, so from the heap's end. */
    char *volatile end = malloc(64 * 1024);
    uintptr_t end_address = (uintptr_t)end;
    free(end);
    /* Each size that malloc keeps a cache of. */
    for (size_t size = 1024 + 8; size > 8; size -= 16) {
        static void *volatile block;
        while ((block = malloc(size)) && (uintptr_t)block < end_address) {
        }
    }
#endif
}
