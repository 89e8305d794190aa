/* The headers of requests to a server at a URL, and the MCP session that they name. */
#pragma once

#include "tools/link/transport.h"
#include "tools/post.h"

/* Adds the lines that MCP wants for this message. Returns whether they name an MCP session. */
bool headers_add_protocol(const struct rpc *rpc, struct buf *out);

/*
 * Sends a request with `headers` and the operator's own, whose secrets are masked from now on.
 * It gets its body and its deadline from `rpc`. If that is NULL, it has no body.
 */
int headers_send(const struct endpoint *endpoint, const struct rpc *rpc, struct buf *headers,
                 struct post *post, struct error *err);

/* Keeps the MCP session that the answer to a handshake names. */
void headers_set_mcp_session(struct span name);
