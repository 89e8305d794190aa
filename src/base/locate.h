/* Finds Cordon's own helper programs, other programs, and settings in the environment. */
#pragma once

#include "base/error.h"

/*
 * The path, for the caller to free, of a file that is installed with the code that asks. After an
 * upgrade that is another version's file: base/helpers.h has this version's.
 */
int locate_helper(const char *name, char **path, struct error *err);

/* The same for a program in $PATH or in the sbin folders. A name with a slash is taken as it is. */
int locate_program(const char *name, char **path);

/* An environment variable, or NULL if it is unset or empty. */
const char *setting(const char *name);
