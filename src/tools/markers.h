/*
 * A marker is the text that replaces a credential in an MCP server's answer. A script that writes
 * back what it has read would store the marker in place of the real text, so every tool of the file
 * refuses arguments that hold one.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <jansson.h>

enum {
    MAX_MARKED_NAME_BYTES = 64
};

struct marker {
    char text[sizeof("[masked: ]") + MAX_MARKED_NAME_BYTES];
};

/* It has nothing that JSON would escape. */
struct marker marker_for(struct span name);

/*
 * Adds a name's marker as a key. The set needs each marker that a server can give, and not only
 * those already given: a run can resume in another process. False if memory has run out.
 */
bool markers_add(json_t *markers, const char *name);

/* ERR_INVALID, in words for the script, if the arguments have one of them. */
int markers_check(json_t *markers, const char *arguments, struct error *err);
