/* A file of NAME=value lines, as the dotenv libraries read it. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <jansson.h>

/* Sets each variable in the object. A message names the line, and never quotes a value. */
int env_file_parse(const char *path, struct span text, json_t *variables, struct error *err);

int env_file_load(const char *path, json_t *variables, struct error *err);
