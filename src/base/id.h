/* The ids, names and digests by which Cordon knows things. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

enum {
    ID_SIZE = 16 + 1,
    OBJECT_ID_SIZE = 4 + 24 + 1, /* Such as "key_" and hex digits. */
    NAME_SIZE = 63 + 1,
    LONG_NAME_SIZE = 128 + 1,
    IMAGE_NAME_SIZE = 383 + 1, /* It may be a reference, with a tag and a digest. */
    IMAGE_FOLDER_SIZE = 511 + 1,
    DIGEST_SIZE = 64 + 1
};

/* Into an array. */
#define COPY_TEXT(to, from) snprintf(to, sizeof(to), "%.*s", (int)sizeof(to) - 1, from)
#define COPY_SPAN(to, from) snprintf(to, sizeof(to), "%.*s", SPAN_ARGS(from))

/* Random hex digits. */
int id_new(char out[ID_SIZE], struct error *err);

/* `prefix` has three letters. */
int object_id_new(const char *prefix, char out[OBJECT_ID_SIZE], struct error *err);

/* Whether `name` is an id followed by `suffix`. If so it fills in `id`. */
bool id_parse(const char *name, const char *suffix, char id[ID_SIZE]);

bool is_digest(const char *name);

/* Names of sandboxes, images and tenants are safe as file names and on a terminal. */
int name_check(const char *name, struct error *err);

/* The same for one that is no file's, and can be twice as long. */
int long_name_check(const char *name, struct error *err);
