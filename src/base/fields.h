/*
 * The members of JSON that value_check() has passed, read in place so that a value keeps its text.
 * A getter takes null for absent, and then leaves its output as it is. A failure is ERR_INVALID,
 * with the member's path.
 */
#pragma once

#include "base/error.h"
#include "base/reader.h"

struct field {
    struct span json; /* Empty if it is absent. */
    char path[96];
};

static inline bool field_is_set(const struct field *field)
{
    return field->json.len && !span_is(field->json, "null");
}

struct field field_of(const struct field *object, const char *key);

/* Takes the next member or item of `rest`, which starts as a copy of the object or the array. */
bool field_next_member(struct field *rest, struct buf *key, struct field *value);
bool field_next_item(struct field *rest, struct field *item);

int field_refuse(const struct field *field, struct error *err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* An object, with none but these space-separated keys unless that is NULL. */
int field_check_object(const struct field *field, const char *keys, struct error *err);
int field_check_array(const struct field *field, struct error *err);
int field_require(const struct field *field, struct error *err);

/* Adds it to `out`. It must be text without a NUL. */
int field_text(const struct field *field, size_t max_bytes, struct buf *out, struct error *err);
int field_copy(const struct field *field, char *out, size_t size, struct error *err);
int field_number(const struct field *field, uint64_t min, uint64_t max, uint64_t *out,
                 struct error *err);
int field_flag(const struct field *field, bool *out, struct error *err);

/* A member of an object, for as long as the statement. */
#define MEMBER(object, key) ((const struct field[]){ field_of(object, key) })
