/* The promises that were rejected, and have had no handler so far. */
#pragma once

#include "worker/engine.h"

struct rejection {
    JSValue reason;
    bool may_be_from_guard; /* A timer's own callback rejected it, and `turn.may_be_guard`. */
};

void rejections_install(void);

/* The run can import modules. */
void rejections_expect_modules(void);

/*
 * For the end of a turn. Marks those of its rejections that can never get a handler, since the
 * script no longer has their promises.
 */
void rejections_mark_lost(void);

/* Each hands over one rejection and forgets it, or returns false. */
bool rejections_take_oldest(struct rejection *out);
bool rejections_take_latest(struct rejection *out);
bool rejections_take_lost(struct rejection *out);
