/* A tenant's own images, and the jobs that make them. */
#include "api/native/native.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/value_check.h"
#include "service/images/jobs.h"

#include <inttypes.h>

#define SETTINGS_HEADER "cordon-image"

enum {
    MAX_SETTINGS_DEPTH = 32,
    MAX_PATH_BYTES = 1024,
    MAX_LOGIN_BYTES = 16 * 1024
};

struct job_settings {
    struct buf name, logins, file, target, arguments;
    struct field policy;
    bool skips_cache;
};

static void settings_free(struct job_settings *settings)
{
    buf_free(&settings->name);
    buf_free(&settings->logins);
    buf_free(&settings->file);
    buf_free(&settings->target);
    buf_free(&settings->arguments);
}

static int add_login(const struct field *login, struct buf *out, struct error *err)
{
    auto_buf struct buf pair = { 0 };
    int rc = field_check_object(login, "username password", err);
    if (rc < 0)
        return rc;

    rc = field_text(MEMBER(login, "username"), MAX_LOGIN_BYTES, &pair, err);
    if (rc < 0)
        return rc;

    buf_add_char(&pair, ':');
    rc = field_text(MEMBER(login, "password"), MAX_LOGIN_BYTES, &pair, err);
    if (rc < 0)
        return rc;

    buf_add_str(out, ":{\"auth\":\"");
    base64_encode(out, buf_span(&pair), BASE64_PADDED);
    buf_add_str(out, "\"}");
    return pair.failed ? fail_memory(err) : 0;
}

static int read_logins(const struct field *value, const struct member *member, void *place,
                       struct error *err)
{
    struct buf *out = place;
    int rc = field_check_object(value, NULL, err);
    buf_add_str(out, "{\"auths\":{");

    auto_buf struct buf registry = { 0 };
    struct field rest = *value, login;
    while (rc == 0 && field_next_member(&rest, &registry, &login)) {
        json_add_separator(out);
        json_add_string(out, buf_span(&registry));
        rc = add_login(&login, out, err);
    }
    buf_add_str(out, "}}");
    return rc == 0 && (out->failed || registry.failed) ? fail_memory(err) : rc;
}

#define NAME_MEMBER(key)                                                                           \
    {                                                                                              \
        key, TEXT_AT(struct job_settings, name, IMAGE_NAME_SIZE - 1), .is_required = true          \
    }
#define LOGINS_MEMBER                                                                              \
    {                                                                                              \
        "logins", read_logins, offsetof(struct job_settings, logins)                               \
    }

static const struct member pull_members[] = { NAME_MEMBER("reference"), LOGINS_MEMBER, { 0 } };
static const struct member import_members[] = { NAME_MEMBER("name"), { 0 } };
static const struct member build_members[] = {
    NAME_MEMBER("name"),
    LOGINS_MEMBER,
    { "file", TEXT_AT(struct job_settings, file, MAX_PATH_BYTES) },
    { "target", TEXT_AT(struct job_settings, target, MAX_PATH_BYTES) },
    { "args", VARIABLES_AT(struct job_settings, arguments, SMALL_BODY_BYTES) },
    { "noCache", FLAG_AT(struct job_settings, skips_cache) },
    { "networkPolicy", FIELD_AT(struct job_settings, policy) },
    { 0 },
};

static void add_image(struct buf *out, const struct image_row *row)
{
    buf_add_char(out, '{');
    json_add_text_member(out, "id", row->id);
    json_add_text_member(out, "name", row->name);
    json_add_text_member(out, "kind", row->kind);
    json_add_text_member(out, "status", row->state);
    json_add_span_member(out, "error", span_of(row->error));
    json_add_span_member(out, "digest", span_of(row->image));
    if (strcmp(row->kind, "pull") == 0)
        json_add_span_member(out, "sourceDigest", span_of(row->source));
    json_add_count_member(out, "storedBytes", row->stored_bytes);
    json_add_raw_member(out, "kept", span_of(row->is_kept ? "true" : "false"));
    json_add_count_member(out, "createdAtMs", row->created_ms);
    if (row->ended_ms)
        json_add_count_member(out, "endedAtMs", row->ended_ms);
    buf_add_char(out, '}');
}

static int reply_image(struct request *r, unsigned status, const struct image_row *row)
{
    auto_buf struct buf json = { 0 };
    add_image(&json, row);
    return reply_json(r, status, &json);
}

static int read_upload(void *request, struct span *bytes)
{
    return request_read(request, bytes);
}

static int start(struct request *r, enum image_job_kind kind, const struct job_settings *settings)
{
    struct image_job_spec spec = { .kind = (uint8_t)kind,
                                   .name = buf_span(&settings->name),
                                   .logins = buf_span(&settings->logins),
                                   .file = buf_span(&settings->file),
                                   .target = buf_span(&settings->target),
                                   .arguments = buf_span(&settings->arguments),
                                   .policy = settings->policy.json,
                                   .skips_cache = settings->skips_cache };
    struct upload upload = { read_upload, r };
    struct image_row row;
    int rc = image_jobs_start(r->service, &r->caller, &spec, kind == JOB_PULL ? NULL : &upload,
                              &row, &r->err);
    if (rc < 0)
        return rc;
    return reply_image(r, 202, &row);
}

int pull_image(struct request *r)
{
    auto_with(settings_free) struct job_settings settings = { 0 };
    int rc = request_read_members(r, SMALL_BODY_BYTES, pull_members, &settings);
    if (rc < 0)
        return rc;
    return start(r, JOB_PULL, &settings);
}

/* The body is the upload. A query would put the settings' secrets into the logs of proxies. */
static int start_with_upload(struct request *r, enum image_job_kind kind,
                             const struct member *members)
{
    struct field json = { 0 };
    if (http_find(r->head, SETTINGS_HEADER, &json.json) != 1)
        return fail(&r->err, ERR_INVALID, "give one header like Cordon-Image: {\"name\": \"app\"}");
    if (value_check_plain(json.json, MAX_SETTINGS_DEPTH, &r->err) < 0)
        return fail(&r->err, ERR_INVALID, "Cordon-Image is not JSON: %s", r->err.message);

    auto_with(settings_free) struct job_settings settings = { 0 };
    int rc = members_read(&json, members, &settings, &r->err);
    if (rc < 0)
        return rc;
    return start(r, kind, &settings);
}

int import_image(struct request *r)
{
    return start_with_upload(r, JOB_IMPORT, import_members);
}

int build_image(struct request *r)
{
    return start_with_upload(r, JOB_BUILD, build_members);
}

int get_images(struct request *r)
{
    int rc = query_refuse_others(r, "limit cursor");
    if (rc < 0)
        return rc;

    auto_listing struct listing listing = { 0 };
    struct page page;
    rc = listing_begin(r, "images", &listing, &page);
    if (rc < 0)
        return rc;

    auto_buf struct buf rows = { 0 };
    rc = tenant_images_list(r->service, &r->caller, page, &rows, &r->err);
    if (rc < 0)
        return rc;

    buf_each(&rows, const struct image_row, row) {
        char cursor[PARAMETER_SIZE];
        snprintf(cursor, sizeof(cursor), "%020" PRIu64 " %s", row->created_ms, row->id);
        if (listing_admit(&listing, span_of(cursor)))
            add_image(&listing.json, row);
    }
    return reply_listing(r, &listing);
}

int get_image(struct request *r)
{
    struct image_row row;
    int rc = tenant_images_get(r->service, &r->caller, r->parameters[0], &row, &r->err);
    if (rc < 0)
        return rc;
    return reply_image(r, 200, &row);
}

int get_image_log(struct request *r)
{
    int rc = query_refuse_others(r, "after");
    if (rc < 0)
        return rc;

    uint64_t after = 0, end;
    rc = query_number(r, "after", 0, INT64_MAX, &after);
    if (rc < 0)
        return rc;

    auto_buf struct buf text = { 0 };
    rc = tenant_images_read_log(r->service, &r->caller, r->parameters[0], after, &text, &end,
                                &r->err);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"text\":");
    json_add_string(&json, buf_span(&text));
    json_add_count_member(&json, "start", end - text.len);
    json_add_count_member(&json, "end", end);
    buf_add_char(&json, '}');
    return reply_json(r, 200, &json);
}

int delete_image(struct request *r)
{
    struct image_row row;
    int rc = tenant_images_remove(r->service, &r->caller, r->parameters[0], &row, &r->err);
    if (rc < 0)
        return rc;
    return reply_image(r, 200, &row);
}
