#include "script/record.h"

#include "base/text.h"
#include "base/value_check.h"
#include "base/value_tags.h"
#include "protocol/worker.h"

#include <errno.h>

/* A bit in a stored type, which says that the record has its optional text. */
enum {
    WITH_OPTIONAL = 0x80
};

static const struct layout {
    uint8_t kinds; /* Zero if it has no kind. */
    bool has_call;
    bool has_moment;
    const char *texts; /* A letter each: t for text, j for JSON, o for JSON or nothing. */
    bool last_is_optional;
} layouts[RECORD_TYPE_END] = {
    [RECORD_CALL] = { .kinds = CALL_KIND_COUNT, .texts = "to" },
    [RECORD_DELIVERED] = { .has_call = true, .has_moment = true, .texts = "" },
    [RECORD_TIMER] = { .has_moment = true, .texts = "" },
    [RECORD_PAUSED] = { .has_moment = true, .texts = "" },
    [RECORD_STARTED] = { .has_call = true, .texts = "" },
    [RECORD_INTERRUPTED] = { .kinds = 3, .has_call = true, .texts = "j" },
    [RECORD_RESOLVED] = { .has_call = true, .texts = "o" },
    [RECORD_FULFILLED] = { .has_call = true, .texts = "j" },
    [RECORD_REJECTED] = { .kinds = 2, .has_call = true, .texts = "tttt", true },
    [RECORD_COMPLETED] = { .texts = "j" },
    [RECORD_FAILED] = { .texts = "tttttj", true },
    [RECORD_WITHDRAWN] = { .has_call = true, .texts = "" },
    [RECORD_RESTORED] = { .has_moment = true, .texts = "" },
};

struct record *record_copy(const struct record *record)
{
    size_t count = strlen(layouts[record->type].texts), size = sizeof(*record);
    for (size_t i = 0; i < count; i++)
        size += record->text[i].len + 1;
    struct record *copy = malloc(size);
    if (!copy)
        return NULL;

    *copy = *record;
    char *next = (char *)(copy + 1);
    for (size_t i = 0; i < count; i++) {
        copy->text[i].data = next;
        if (record->text[i].len)
            next = mempcpy(next, record->text[i].data, record->text[i].len);
        *next++ = '\0';
    }
    return copy;
}

void record_encode(struct buf *out, const struct record *record)
{
    const struct layout *layout = &layouts[record->type];
    size_t count = strlen(layout->texts) - layout->last_is_optional;
    bool with_optional = layout->last_is_optional && record->text[count].len;
    buf_add_u8(out, record->type | (with_optional ? WITH_OPTIONAL : 0));
    if (layout->kinds)
        buf_add_u8(out, record->kind);
    if (layout->has_call)
        buf_add_u32(out, record->call);
    if (layout->has_moment) {
        buf_add_u64(out, record->moment.wall_ms);
        buf_add_u64(out, record->moment.clock_us);
        buf_add_u64(out, record->moment.turn_end_us);
    }
    for (size_t i = 0; i < count + with_optional; i++)
        buf_add_field(out, record->text[i]);
}

static int check_text(char letter, struct span text)
{
    if (letter == 't')
        return utf8_valid_len(text) == text.len ? 0 : -EBADMSG;
    if (letter == 'o' && text.len == 0)
        return 0;
    struct error err;
    return value_check(text, VALUE_MAX_DEPTH + 1, &err);
}

int record_decode(struct reader *in, struct record *out)
{
    struct record record = { 0 };
    if (!read_u8(in, &record.type))
        return -EBADMSG;
    bool with_optional = record.type & WITH_OPTIONAL;
    record.type &= WITH_OPTIONAL - 1;
    if (record.type == 0 || record.type >= RECORD_TYPE_END)
        return -EBADMSG;
    const struct layout *layout = &layouts[record.type];
    size_t count = strlen(layout->texts) - layout->last_is_optional + with_optional;
    if (layout->kinds && (!read_u8(in, &record.kind) || record.kind >= layout->kinds))
        return -EBADMSG;
    if (layout->has_call && (!read_u32(in, &record.call) || record.call == 0))
        return -EBADMSG;
    if (layout->has_moment &&
        (!read_u64(in, &record.moment.wall_ms) || !read_u64(in, &record.moment.clock_us) ||
         !read_u64(in, &record.moment.turn_end_us)))
        return -EBADMSG;
    if (with_optional && !layout->last_is_optional)
        return -EBADMSG;
    for (size_t i = 0; i < count; i++) {
        int rc = read_field(in, &record.text[i]) ? check_text(layout->texts[i], record.text[i])
                                                 : -EBADMSG;
        if (rc < 0)
            return rc;
    }
    if (with_optional && !record.text[count - 1].len)
        return -EBADMSG;
    *out = record;
    return 0;
}
