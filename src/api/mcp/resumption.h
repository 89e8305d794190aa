/*
 * Resuming a broken stream, for clients with a handshake. An event's id says which request it
 * belongs to and what that is following, so the server keeps nothing, and a restart loses nothing.
 * It gives no right beyond the key's own: the same client could poll for that handle.
 */
#pragma once

#include "api/mcp/mcp.h"

/* Adds an event's `id:` line, if its stream can be resumed. Nothing resumes after the last one. */
void resumption_add_id(const struct mcp_call *call, bool is_last, struct buf *out);

/*
 * Adds the request that goes on after this event, and says how long ago the first one began.
 * False unless there can be more after it.
 */
bool resumption_read_id(struct span id, struct buf *request, uint64_t *elapsed_ms);
