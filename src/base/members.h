/*
 * Reading a JSON object into a struct, by a table of its members. A member that is absent or null
 * leaves its place as it is. A failure is ERR_INVALID, and its message has the member's path.
 *
 *     static const struct member members[] = {
 *         { "path", TEXT_AT(struct query, path, PATH_MAX), .is_required = true },
 *         { "limit", NUMBER_AT(struct query, limit, 1, 100) },
 *         { 0 },
 *     };
 */
#pragma once

#include "base/fields.h"

struct member;

/* Reads one member's value into its place in the struct. */
typedef int member_reader(const struct field *value, const struct member *member, void *place,
                          struct error *err);

struct member {
    const char *key; /* NULL ends a table, which has up to 64 members. */
    member_reader *read;
    size_t offset;
    uint64_t min, max; /* Of a number. For text, `max` is in bytes. */
    const void *detail;
    bool is_required;
    bool takes_null; /* Then its reader is given a null too. */
};

/*
 * Refuses any key that the table lacks, unless the table's last row has a reader for such members.
 * An object that is absent or null reads as an empty one.
 */
int members_read(const struct field *object, const struct member *members, void *out,
                 struct error *err);

/* The same, but it passes over the keys that the table lacks. */
int members_read_known(const struct field *object, const struct member *members, void *out,
                       struct error *err);

/* Finds the first key that the table lacks, for a caller that has its own words for that. */
bool members_find_unknown(const struct field *object, const struct member *members,
                          struct buf *key);

int members_refuse_unknown(const struct field *value, const struct member *members,
                           struct error *err);

member_reader member_read_copy, member_read_text, member_read_chars, member_read_number,
    member_read_flag, member_read_choice, member_read_strings, member_read_variables,
    member_read_field;

#define MEMBER_SIZE(type, field) sizeof(((type *)NULL)->field)

/* Added to a struct buf. It must be text without a NUL. */
#define TEXT_AT(type, field, max_bytes) member_read_text, offsetof(type, field), 0, max_bytes

/* The same, into an array of char. */
#define CHARS_AT(type, field)                                                                      \
    member_read_chars, offsetof(type, field), 0, MEMBER_SIZE(type, field) - 1

/* The same, as a `char *` for the caller to free. So empty text differs from an absent member. */
#define COPY_AT(type, field, max_bytes) member_read_copy, offsetof(type, field), 0, max_bytes

/* A uint64_t. */
#define NUMBER_AT(type, field, min, max) member_read_number, offsetof(type, field), min, max

/* A bool. */
#define FLAG_AT(type, field) member_read_flag, offsetof(type, field)

/* An int or an enum, which gets `first` for the first of the space-separated choices, and so on. */
#define CHOICE_AT(type, field, first, choices)                                                     \
    member_read_choice, offsetof(type, field), first, 0, choices

/* An array of strings, added to a struct buf with a NUL after each. The limit is for them all. */
#define STRINGS_AT(type, field, max_bytes) member_read_strings, offsetof(type, field), 0, max_bytes

/* An object of strings, added in the same way as NAME=VALUE. */
#define VARIABLES_AT(type, field, max_bytes)                                                       \
    member_read_variables, offsetof(type, field), 0, max_bytes

/* A struct field, which borrows the JSON as it is. */
#define FIELD_AT(type, field) member_read_field, offsetof(type, field)
