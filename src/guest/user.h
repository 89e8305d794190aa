/* Who a command runs as. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/*
 * Becomes "NAME" or "UID", with an optional ":GID", and sets HOME, USER and SHELL to match. With
 * `keeps_capabilities`, it keeps root's access, and the user only owns what it creates.
 */
int user_become(const char *user, bool keeps_capabilities, struct error *err);

/* Adds to an image what it lacks of the default user: account, folders and sudo. */
int user_create_default(struct error *err);
