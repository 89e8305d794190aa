/* The routes of drives, which are volumes. */
#include "api/vercel/vercel.h"
#include "base/json.h"
#include "service/volumes/volumes.h"

/* A drive's id is its name, this, and its volume's id. No name has one. */
#define ID_SEPARATOR '~'

enum {
    MIB = 1024 * 1024
};

enum drive_order {
    DRIVES_BY_CREATION,
    DRIVES_BY_UPDATE,
    DRIVES_BY_NAME
};

/* `users` is an array of struct volume_user. */
static void add_drive(const struct volume_row *volume, const struct buf *users, struct buf *out)
{
    buf_printf(out, "{\"id\":\"%s%c%s\"", volume->name, ID_SEPARATOR, volume->id);
    json_add_text_member(out, "name", volume->name);
    json_add_text_member(out, "projectId", volume->tenant);
    json_add_text_member(out, "region", REGION);
    json_add_count_member(out, "maxSizeBytes", volume->size_bytes);
    buf_each(users, const struct volume_user, user) {
        if (user->is_read_only)
            continue;
        json_add_span_member(out, "currentSessionId", span_of(user->session));
        json_add_text_member(out, "currentSandboxName", user->name);
        break;
    }
    json_add_count_member(out, "createdAt", volume->created_ms);
    json_add_count_member(out, "updatedAt", volume->updated_ms);
    buf_add_char(out, '}');
}

static int reply_drive(struct request *r, unsigned status, const struct volume_row *volume,
                       const struct buf *users)
{
    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"drive\":");
    add_drive(volume, users, &json);
    buf_add_char(&json, '}');
    return reply_json(r, status, &json);
}

/* The route's, by its name or its id. */
static int find_drive(struct request *r, struct volume_row *out, struct buf *users)
{
    char name[PARAMETER_SIZE];
    struct span id = span_of(r->parameters[0]), given_name;
    bool has_id = span_cut(&id, ID_SEPARATOR, &given_name);
    COPY_SPAN(name, given_name);
    int rc = volumes_get(r->service, &r->caller, name, out, users, &r->err);
    if (rc == 0 && has_id && !span_is(id, out->id))
        return fail(&r->err, ERR_NOT_FOUND, "that drive has been deleted");
    return rc;
}

int get_drive(struct request *r)
{
    auto_buf struct buf users = { 0 };
    struct volume_row volume;
    int rc = find_drive(r, &volume, &users);
    if (rc < 0)
        return rc;
    return reply_drive(r, 200, &volume, &users);
}

struct drive_body {
    uint64_t size_bytes;
    char region[NAME_SIZE];
    struct field project;
};

/* It gives the drive of that name, if there is one. */
int post_drive(struct request *r)
{
    static const struct member members[] = {
        { "maxSizeBytes", NUMBER_AT(struct drive_body, size_bytes, 1, MAX_JSON_NUMBER) },
        { "region", CHARS_AT(struct drive_body, region) },
        { "projectId", FIELD_AT(struct drive_body, project) },
        { 0 },
    };
    struct drive_body body = { .region = REGION };
    int rc = request_read_members(r, SMALL_BODY_BYTES, members, &body);
    if (rc < 0)
        return rc;
    if (strcmp(body.region, REGION) != 0)
        return fail(&r->err, ERR_UNSUPPORTED, "the only region is \"" REGION "\"");

    rc = get_drive(r);
    if (rc != ERR_NOT_FOUND)
        return rc;

    struct volume_row volume;
    uint64_t size_bytes = (body.size_bytes + MIB - 1) / MIB * MIB;
    rc = volumes_create(r->service, &r->caller, r->parameters[0], size_bytes, &volume, &r->err);
    if (rc == ERR_EXISTS)
        return get_drive(r);
    if (rc < 0)
        return rc;
    return reply_drive(r, 201, &volume, &(struct buf){ 0 });
}

int delete_drive(struct request *r)
{
    struct volume_row found, removed;
    int rc = find_drive(r, &found, NULL);
    if (rc < 0)
        return rc;

    rc = volumes_remove(r->service, &r->caller, found.name, &removed, &r->err);
    if (rc < 0)
        return rc;
    return reply_drive(r, 200, &removed, &(struct buf){ 0 });
}

int fork_drive(struct request *r)
{
    struct volume_row volume;
    int rc = find_drive(r, &volume, NULL);
    if (rc < 0)
        return rc;
    return fail(&r->err, ERR_UNSUPPORTED,
                "a drive cannot be forked: mount two, and copy its files");
}

struct drive_sorting {
    unsigned order, is_descending;
};

static struct list_cursor cursor_of(const struct volume_row *volume, enum drive_order order)
{
    if (order == DRIVES_BY_NAME)
        return cursor_of_text(volume->name, volume->id);
    return cursor_of_time(order == DRIVES_BY_UPDATE ? volume->updated_ms : volume->created_ms,
                          volume->id);
}

static int compare_cursors(const char *left, const char *right, const struct drive_sorting *sorting)
{
    return sorting->is_descending ? strcmp(right, left) : strcmp(left, right);
}

static int compare_drives(const void *left, const void *right, void *data)
{
    const struct drive_sorting *sorting = data;
    return compare_cursors(cursor_of(left, sorting->order).text,
                           cursor_of(right, sorting->order).text, sorting);
}

/* The service lists them only by name, so the other orders need all of them. */
static int list_sorted(struct request *r, struct drive_sorting *sorting, struct buf *out)
{
    int rc = query_choice(r, "sortBy", "createdAt updatedAt name", &sorting->order);
    if (rc < 0)
        return rc;

    rc = query_choice(r, "sortOrder", "asc desc", &sorting->is_descending);
    if (rc < 0)
        return rc;

    struct page all = { span_of(""), INT32_MAX };
    rc = volumes_list(r->service, &r->caller, query_text(r, "namePrefix"), all, out, &r->err);
    if (rc == 0 && out->len)
        qsort_r(out->data, buf_count(out, struct volume_row), sizeof(struct volume_row),
                compare_drives, sorting);
    return rc;
}

static int add_to_listing(struct request *r, const char *name, struct list_cursor cursor,
                          struct listing *listing)
{
    auto_buf struct buf users = { 0 };
    struct volume_row volume;
    int rc = volumes_get(r->service, &r->caller, name, &volume, &users, &r->err);
    if (rc == 0 && listing_admit(listing, span_of(cursor.text)))
        add_drive(&volume, &users, &listing->json);
    /* It may have been deleted meanwhile. */
    return rc == ERR_NOT_FOUND ? 0 : rc;
}

int get_drives(struct request *r)
{
    auto_listing struct listing listing = { 0 };
    struct page page;
    int rc = listing_begin(r, "drives", &listing, &page);
    if (rc < 0)
        return rc;

    auto_buf struct buf volumes = { 0 };
    struct drive_sorting sorting = { DRIVES_BY_CREATION, true };
    struct list_cursor after;
    COPY_SPAN(after.text, page.after);
    rc = list_sorted(r, &sorting, &volumes);
    buf_each(&volumes, const struct volume_row, volume) {
        struct list_cursor cursor = cursor_of(volume, sorting.order);
        bool is_due = !after.text[0] || compare_cursors(after.text, cursor.text, &sorting) < 0;
        if (rc == 0 && is_due && !listing.has_more)
            rc = add_to_listing(r, volume->name, cursor, &listing);
    }
    if (rc < 0)
        return rc;
    return reply_listing(r, &listing);
}
