#include "base/members.h"

#include "base/text.h"

#include <inttypes.h>

/* Gives the table's last row for a key that it lacks. */
static const struct member *find_member(const struct member *members, struct span key)
{
    while (members->key && !span_is(key, members->key))
        members++;
    return members;
}

int members_refuse_unknown(const struct field *value, const struct member *members,
                           struct error *err)
{
    auto_buf struct buf keys = { 0 };
    for (const struct member *member = members; member->key; member++)
        /* Two underscores mark a key that only a client library sends. */
        if (!span_starts(span_of(member->key), "__"))
            buf_printf(&keys, "%s%s", keys.len ? " " : "", member->key);
    return field_refuse(value, err, "is not a known key (here they are: %s)", buf_span(&keys).data);
}

static int read_members(const struct field *object, const struct member *members, bool is_strict,
                        void *out, struct error *err)
{
    int rc = field_check_object(object, NULL, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf key = { 0 };
    struct field rest = *object, value;
    uint64_t given = 0;
    while (field_next_member(&rest, &key, &value)) {
        const struct member *member = find_member(members, buf_span(&key));
        value.parent = object;
        if (key.failed)
            break;
        if (!member->read && is_strict)
            return members_refuse_unknown(&value, members, err);
        if (!member->read || (member->key && !field_is_set(&value) && !member->takes_null))
            continue;

        if (member->key)
            given |= UINT64_C(1) << (member - members);
        rc = member->read(&value, member, (char *)out + member->offset, err);
        if (rc < 0)
            return rc;
    }
    if (key.failed)
        return fail_memory(err);

    for (const struct member *member = members; member->key; member++)
        if (member->is_required && !(given & UINT64_C(1) << (member - members)))
            return field_refuse(MEMBER(object, member->key), err, "is missing");
    return 0;
}

int members_read(const struct field *object, const struct member *members, void *out,
                 struct error *err)
{
    return read_members(object, members, true, out, err);
}

int members_read_known(const struct field *object, const struct member *members, void *out,
                       struct error *err)
{
    return read_members(object, members, false, out, err);
}

bool members_find_unknown(const struct field *object, const struct member *members, struct buf *key)
{
    for (struct field rest = *object, value; field_next_member(&rest, key, &value);)
        if (!find_member(members, buf_span(key))->key)
            return true;
    return false;
}

int member_read_copy(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = field_text(value, member->max, &text, err);
    if (rc < 0)
        return rc;

    char **out = place;
    free(*out);
    *out = span_copy(buf_span(&text));
    return *out ? 0 : fail_memory(err);
}

int member_read_text(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    return field_text(value, member->max, place, err);
}

int member_read_chars(const struct field *value, const struct member *member, void *place,
                      struct error *err)
{
    return field_copy(value, place, member->max + 1, err);
}

int member_read_number(const struct field *value, const struct member *member, void *place,
                       struct error *err)
{
    return field_number(value, member->min, member->max, place, err);
}

int member_read_flag(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    return field_flag(value, place, err);
}

int member_read_choice(const struct field *value, const struct member *member, void *place,
                       struct error *err)
{
    char given[64] = "";
    field_copy(value, given, sizeof(given), err);

    auto_buf struct buf listed = { 0 };
    struct span rest = span_of(member->detail), choice;
    for (int number = (int)member->min; rest.len; number++) {
        span_cut(&rest, ' ', &choice);
        if (span_is(choice, given)) {
            *(int *)place = number;
            return 0;
        }
        if (listed.len)
            buf_add_str(&listed, rest.len ? ", " : " or ");
        buf_printf(&listed, "\"%.*s\"", SPAN_ARGS(choice));
    }
    return field_refuse(value, err, "must be %s", buf_span(&listed).data);
}

/* Adds one string of a list, which began at `start`. */
static int add_string(const struct field *list, const struct field *item,
                      const struct member *member, size_t start, struct buf *out, struct error *err)
{
    if (!field_is_set(item))
        return field_refuse(item, err, "must be a string");

    int rc = field_text(item, member->max, out, err);
    if (rc < 0)
        return rc;

    buf_add_char(out, '\0');
    if (out->len - start > member->max)
        return field_refuse(list, err, "exceeds %" PRIu64 " bytes", member->max);
    return out->failed ? fail_memory(err) : 0;
}

int member_read_strings(const struct field *value, const struct member *member, void *place,
                        struct error *err)
{
    struct buf *out = place;
    size_t start = out->len;
    struct field rest = *value, item;
    int rc = field_check_array(value, err);
    while (rc == 0 && field_next_item(&rest, &item))
        rc = add_string(value, &item, member, start, out, err);
    return rc;
}

int member_read_variables(const struct field *value, const struct member *member, void *place,
                          struct error *err)
{
    auto_buf struct buf name = { 0 };
    struct buf *out = place;
    size_t start = out->len;
    struct field rest = *value, item;
    int rc = field_check_object(value, NULL, err);
    while (rc == 0 && field_next_member(&rest, &name, &item)) {
        if (!name.len || !text_is_plain(buf_span(&name)) || strchr(name.data, '='))
            return field_refuse(&item, err, "is not the name of a variable");
        buf_printf(out, "%s=", name.data);
        rc = add_string(value, &item, member, start, out, err);
    }
    return name.failed ? fail_memory(err) : rc;
}

int member_read_field(const struct field *value, const struct member *member, void *place,
                      struct error *err)
{
    *(struct field *)place = *value;
    return 0;
}
