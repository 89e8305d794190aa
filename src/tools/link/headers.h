/* The headers of requests to a server at a URL, and the session that they name. */
#pragma once

#include "tools/endpoint.h"
#include "tools/link/transport.h"

/* Adds the lines that MCP wants for this message. Returns whether they name a session. */
bool headers_add_protocol(const struct query *query, struct buf *out);

/* Adds the operator's lines, and has the secrets among them masked from now on. */
int headers_add_configured(const struct endpoint *endpoint, struct buf *out, struct error *err);

/* Keeps the session that the answer to a handshake names. */
void headers_set_session(struct span name);
