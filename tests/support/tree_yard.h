/* Receives a tree's stream into a folder that has a neighbour, which no stream may touch. */
#pragma once

#include "base/buf.h"

/*
 * The working folder becomes a new one, with "outside/precious" and "inside". In that, "folder" and
 * "file" are links to those two, and "twin" is a hard link. Aborts if anything outside changes.
 */
int yard_receive(struct span stream, uint64_t max_bytes);

/* Removes the last one. */
void yard_clear(void);
