/* The TypeScript type of a JSON Schema. */
#pragma once

#include "schema/tree.h"

struct typer {
    const struct node *root;
    size_t *alias_count; /* Numbers the aliases, so that no two schemas share a name. */
    struct buf aliases;
    size_t spent; /* About the bytes that were written. */
    unsigned depth;
    bool is_alias_top, failed;
};

/* `schema` is the root, a part of it, or NULL. An operand can be followed by [] or ?. */
void type_add(struct typer *typer, struct buf *out, const struct node *schema, bool as_operand);

/* Adds the aliases that those types have used, and frees the typer. */
void typer_finish(struct typer *typer, struct buf *out);

bool typer_is_spent(const struct typer *typer);

/* The schemas of an array's first items, and of the others. Either can be NULL. */
void type_split_items(const struct node *schema, const struct node **first,
                      const struct node **rest);
size_t type_min_items(const struct node *schema);

/* Adds a comment with the description and the constraints, and a space, if there are any. */
void type_add_comment(struct typer *typer, struct buf *out, const struct node *schema);

/* Adds text as one line that cannot end a comment. */
void comment_add_text(struct buf *out, struct span text, size_t max_bytes);

/* Adds it bare if it can be, or else quoted. */
void type_add_key(struct buf *out, struct span key);
