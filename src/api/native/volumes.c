/* The routes of volumes. */
#include "service/volumes/volumes.h"

#include "api/native/sandboxes.h"
#include "base/json.h"

static void add_volume(const struct volume_row *volume, struct buf *out)
{
    buf_add_char(out, '{');
    json_add_text_member(out, "name", volume->name);
    json_add_count_member(out, "sizeBytes", volume->size_bytes);
    json_add_count_member(out, "storedBytes", volume->stored_bytes);
    json_add_count_member(out, "createdAtMs", volume->created_ms);
    buf_add_char(out, '}');
}

static int reply_with_volume(struct request *r, unsigned status, const struct volume_row *volume)
{
    auto_buf struct buf json = { 0 };
    add_volume(volume, &json);
    return reply_json(r, status, &json);
}

int create_volume(struct request *r)
{
    static const struct member members[] = {
        { "name", CHARS_AT(struct volume_row, name), .is_required = true },
        { "sizeBytes", NUMBER_AT(struct volume_row, size_bytes, 1, MAX_JSON_NUMBER) },
        { 0 },
    };
    struct volume_row wanted = { 0 }, volume;
    int rc = request_read_members(r, SMALL_BODY_BYTES, members, &wanted);
    if (rc < 0)
        return rc;

    rc = volumes_create(r->service, &r->caller, wanted.name, wanted.size_bytes, &volume, &r->err);
    if (rc < 0)
        return rc;
    return reply_with_volume(r, 201, &volume);
}

int list_volumes(struct request *r)
{
    auto_listing struct listing listing = { 0 };
    struct page page;
    int rc = listing_begin(r, "volumes", &listing, &page);
    if (rc < 0)
        return rc;

    auto_buf struct buf volumes = { 0 };
    page.is_ascending = true;
    rc = volumes_list(r->service, &r->caller, span_of(""), page, &volumes, &r->err);
    if (rc < 0)
        return rc;

    buf_each(&volumes, const struct volume_row, volume)
        if (listing_admit_own(r, &listing, volume->tenant,
                              cursor_of_text(volume->name, volume->id)))
            add_volume(volume, &listing.json);
    return reply_listing(r, &listing);
}

int show_volume(struct request *r)
{
    struct volume_row volume;
    int rc = volumes_get(r->service, &r->caller, r->parameters[0], &volume, NULL, &r->err);
    if (rc < 0)
        return rc;
    return reply_with_volume(r, 200, &volume);
}

int remove_volume(struct request *r)
{
    struct volume_row volume;
    int rc = volumes_remove(r->service, &r->caller, r->parameters[0], &volume, &r->err);
    if (rc < 0)
        return rc;
    return reply_empty(r);
}
