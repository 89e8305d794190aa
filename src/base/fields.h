/*
 * The members of JSON that value_check() has passed, read in place so that a value keeps its text.
 * A getter takes null for absent, and then leaves its output as it is. A failure is ERR_INVALID,
 * with the member's path.
 */
#pragma once

#include "base/error.h"
#include "base/reader.h"

struct field;

/* How a kind of document, such as a policy, is read more strictly than a request. */
struct field_dialect {
    bool null_is_value; /* So a getter refuses null as the wrong type. */
    bool wants_digits;  /* So 1000.0 and 1e3 are not whole numbers. */
    /* Words each refusal, and returns its code. `problem` completes a sentence about the field. */
    int (*refuse)(const struct field *field, const char *problem, struct error *err);
};

struct field {
    struct span json; /* Empty if it is absent. */
    char path[96];

    /*
     * NULL for a request. Members and items inherit it. A field with a dialect has the rest of
     * this struct in place of `path`, and must not outlive its parent.
     */
    const struct field_dialect *dialect;
    const struct field *parent;
    struct span key; /* For field_add_key(). Empty for an item. */
    size_t index;    /* Of an item. */
    size_t items_taken;
};

static inline bool field_is_set(const struct field *field)
{
    if (field->dialect && field->dialect->null_is_value)
        return field->json.len;
    return field->json.len && !span_is(field->json, "null");
}

bool field_is_object(const struct field *field);
bool field_is_array(const struct field *field);
bool field_is_string(const struct field *field);

/* For alternatives: whether exactly one of the fields is set, and which. */
bool fields_find_only(const struct field *fields, size_t count, size_t *index);

/* Adds the key of a member that has a dialect. */
void field_add_key(const struct field *field, struct buf *out);

struct field field_of(const struct field *object, const char *key);

/*
 * Takes the next member or item of `rest`, which starts as a copy of the object or the array.
 * If the members end early for lack of memory, `key` is marked as failed.
 */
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

/* Adds a string, which may hold any character. False if it is no string. */
bool field_bytes(const struct field *field, struct buf *out);

/* Any number, with its sign and its fraction. False if it is no number. */
bool field_real(const struct field *field, double *out);

/* A member of an object, for as long as the statement. */
#define MEMBER(object, key) ((const struct field[]){ field_of(object, key) })
