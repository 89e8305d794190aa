/*
 * A guest's memory, saved in chunks of one size. Each chunk is zero, or is at its own offset in one
 * of two sparse files. Other saved memories may share the base. Nothing here looks into a chunk,
 * but to compare it.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum chunk_place {
    CHUNK_NOWHERE,
    CHUNK_IN_OWN,
    CHUNK_IN_BASE
};

struct saved_memory {
    int own_fd, base_fd; /* The second is negative for a memory that is whole. */
    struct buf places;   /* A u8 enum chunk_place for each chunk. */
};

#define NO_SAVED_MEMORY ((struct saved_memory){ -1, -1 })

void saved_memory_close(struct saved_memory *memory);

/* A memory of this size is divided into chunks of so many bytes. */
uint64_t memory_chunk_bytes(uint64_t size_bytes);

/* Whether its files and places are those of a memory of this size. */
bool saved_memory_fits(const struct saved_memory *memory, uint64_t size_bytes);

struct memory_writer {
    /* Its own file is empty and writable. Chunks that its base has are not written. */
    struct saved_memory *out;
    const struct saved_memory *source; /* What the machine was restored from, if anything. */
    uint64_t size_bytes;
    uint64_t max_bytes; /* A write beyond this fails with -EDQUOT. */
    bool will_be_synced;

    uint64_t written_bytes, flushed_offset;
    struct buf scratch;
};

int memory_writer_begin(struct memory_writer *writer, struct error *err);

/* Whole chunks, in rising order. What is never added is zero. */
int memory_writer_add(struct memory_writer *writer, uint64_t offset, struct span bytes,
                      struct error *err);

/* Adds the chunk at this offset as the source has it. */
int memory_writer_keep(struct memory_writer *writer, uint64_t offset, struct error *err);

void memory_writer_free(struct memory_writer *writer);
