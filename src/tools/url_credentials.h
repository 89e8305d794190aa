/* The credentials within URLs, which need masking whatever the name of their variable is. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Each adds them as credentials_add() does, and returns false if memory has run out. */
bool url_credentials_add(json_t *list, const char *name, const char *text);

/* Those of the proxies in Cordon's environment, which a server inherits. */
bool url_credentials_add_proxies(json_t *list);
