/* The headers of requests to a server at a URL, and the MCP session that they name. */
#pragma once

#include "tools/endpoint.h"
#include "tools/link/transport.h"

/* Adds the lines that MCP wants for this message. Returns whether they name an MCP session. */
bool headers_add_protocol(const struct rpc *rpc, struct buf *out);

/* Adds the operator's lines, and has the secrets among them masked from now on. */
int headers_add_configured(const struct endpoint *endpoint, struct buf *out, struct error *err);

/* Keeps the MCP session that the answer to a handshake names. */
void headers_set_mcp_session(struct span name);
