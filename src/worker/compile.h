/* Source to code, and positions in that code back to the source. */
#pragma once

#include "protocol/worker.h"
#include "worker/engine.h"
#include "worker/typescript/strip.h"

/* An async function or a module, neither of which has run, or else an exception. */
JSValue compile(struct span file_name, struct span source, enum wire_language language,
                enum wire_source_type type);

/*
 * If `text` ends with the name of a compiled file, turns a position that QuickJS reported in it
 * into the one that its author sees.
 */
bool compile_locate(struct span text, struct position *at);

/* Whether the body was given a `return` by shape_add_return(). */
bool compile_has_added_return(void);

/* The run's own source, without its fence and its types. */
struct span compile_main_source(void);

/* A line of the source, on each side of a position. */
struct site {
    struct span before, after;
};

/* For a position that compile_locate() has given. */
struct site compile_site(struct span text, struct position at);
