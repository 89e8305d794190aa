/* The versions of MCP that Cordon speaks, as a server and as a client. */
#pragma once

#include "base/buf.h"

/* From this one on there is no handshake, and each request says what it needs in its _meta. */
#define STATELESS_VERSION "2026-07-28"
#define HANDSHAKE_VERSION "2025-11-25"

#define META_VERSION "io.modelcontextprotocol/protocolVersion"
#define META_CLIENT "io.modelcontextprotocol/clientInfo"
#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"
#define META_SERVER "io.modelcontextprotocol/serverInfo"

static const char *const mcp_versions[] = { STATELESS_VERSION, HANDSHAKE_VERSION, "2025-06-18",
                                            "2025-03-26",      "2024-11-05",      "2024-10-07" };

/* NULL unless it is one of those. */
static inline const char *version_find(struct span text)
{
    for (size_t i = 0; i < ARRAY_LEN(mcp_versions); i++)
        if (span_is(text, mcp_versions[i]))
            return mcp_versions[i];
    return NULL;
}

static inline bool version_is_stateless(const char *version)
{
    return strcmp(version, STATELESS_VERSION) >= 0;
}
