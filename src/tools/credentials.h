/* Which of an MCP server's variables and headers are credentials, which it must not echo. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

enum {
    /* A shorter one is too likely to be data, and is not masked. */
    MIN_SECRET_BYTES = 8
};

/* A name that suggests a credential is enough, unless both name and value show otherwise. */
bool is_credential(struct span name, struct span value);

/* Whether it has a part that is written as a generator writes keys. */
bool looks_generated(struct span text);

/* Adds a pair of a name and a value to the list that a link gets. False if memory has run out. */
bool credentials_add(json_t *list, const char *name, struct span value);

/* url_credentials.c: the same for each credential within the URLs of a text. */
bool url_credentials_add(json_t *list, const char *name, const char *text);

/* Those of the proxies in Cordon's environment, which a server inherits. */
bool url_credentials_add_proxies(json_t *list);
