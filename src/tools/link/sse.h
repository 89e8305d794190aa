/*
 * A server at a URL, by the HTTP+SSE of 2024. One stream brings all that it says, starting with the
 * URL that messages are posted to. The MCP session ends with that stream, and so does the link.
 */
#pragma once

#include "tools/endpoint.h"
#include "tools/link/transport.h"

/* Opens the stream unless that has been done, and waits for it as long as the request may. */
int sse_connect(const struct endpoint *endpoint, const struct rpc *rpc, struct error *err);

/* As struct link_transport describes it. It connects first. */
int sse_send(const struct endpoint *endpoint, struct rpc *rpc, struct error *err);
