/* Changes to the source that keep its lines: blanks, single characters and generated code. */
#pragma once

#include "worker/typescript/strip.h"

struct edits {
    struct buf text;       /* The source with its blanks, at the same offsets. */
    struct buf insertions; /* Each names an offset and a piece of `generated`. */
    struct buf generated;
    uint32_t removed_end; /* Edits before this offset fall in something already removed. */
};

int edits_start(struct edits *edits, struct span source);
void edits_free(struct edits *edits);

void edit_blank(struct edits *edits, uint32_t start, uint32_t end);

/* Replaces the code point that covers `offset`. */
void edit_put(struct edits *edits, uint32_t offset, char c);

/*
 * Blanks a whole statement or class member, and ignores later edits inside it. A semicolon takes
 * its place, so that its neighbours do not join and an `if` keeps its body.
 */
void edit_remove(struct edits *edits, uint32_t start, uint32_t end);

/* Adds code without a line break before `offset`, after whatever was added there earlier. */
void edit_insert(struct edits *edits, uint32_t offset, const char *code);
void edit_insert_span(struct edits *edits, uint32_t offset, struct span code);
void edit_printf(struct edits *edits, uint32_t offset, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/*
 * Adds code that ends a construct, before whatever was added at `offset` earlier. An outer
 * construct is edited first, so this closes the inner one first.
 */
void edit_close(struct edits *edits, uint32_t offset, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool edit_is_blank(const struct edits *edits, uint32_t offset)
{
    return edits->text.data[offset] == ' ';
}

/* Writes the result. Returns 0 or -ENOMEM. */
int edits_apply(struct edits *edits, struct stripped *out);

/* Where `text` ends if it starts at `at`. */
struct position position_after(struct position at, struct span text);
