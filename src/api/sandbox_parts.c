#include "api/sandbox_parts.h"

#include "base/json.h"
#include "base/text.h"
#include "service/volumes/volumes.h"

#include <inttypes.h>

int field_ports(const struct field *value, struct buf *out, struct error *err)
{
    struct field rest = *value, item;
    int rc = field_check_array(value, err);
    while (rc == 0 && field_next_item(&rest, &item)) {
        uint64_t port = 0;
        rc = field_require(&item, err);
        if (rc == 0)
            rc = field_number(&item, 1, UINT16_MAX, &port, err);
        buf_add(out, &(uint16_t){ (uint16_t)port }, sizeof(uint16_t));
    }
    return out->failed ? fail_memory(err) : rc;
}

bool port_find_address(const struct server *server, const struct sandbox_row *row,
                       uint32_t guest_port, uint32_t host_port, struct port_address *out)
{
    const char *base = server->ports_url;
    snprintf(out->subdomain, sizeof(out->subdomain), "%u-%s", guest_port, row->route_key);
    if (base)
        snprintf(out->url, sizeof(out->url), "%.*s//%s.%s", (int)strcspn(base, "/"), base,
                 out->subdomain, strchr(base, '/') + 2);
    else
        snprintf(out->url, sizeof(out->url), "http://127.0.0.1:%u", host_port);
    return base || host_port;
}

int field_mounts(const struct field *value, mount_reader *read_one, struct buf *out,
                 struct error *err)
{
    auto_buf struct buf path = { 0 };
    struct field rest = *value, item;
    int rc = field_check_object(value, NULL, err);
    while (rc == 0 && field_next_member(&rest, &path, &item)) {
        struct volume_mount mount = { 0 };
        if (path.len >= sizeof(mount.path) || !text_is_plain(buf_span(&path)))
            return field_refuse(value, err, "has a path that is not text of up to %zu bytes",
                                sizeof(mount.path) - 1);
        if (buf_count(out, struct volume_mount) == MAX_MOUNTS)
            return field_refuse(value, err, "has more than %d", MAX_MOUNTS);

        COPY_SPAN(mount.path, buf_span(&path));
        rc = read_one(&item, &mount, err);
        buf_add(out, &mount, sizeof(mount));
    }
    return out->failed || path.failed ? fail_memory(err) : rc;
}

int mounts_describe(struct request *r, const char *sandbox, const char *key,
                    void (*add_one)(const struct volume_mount *mount, struct buf *out),
                    struct buf *out)
{
    auto_buf struct buf mounts = { 0 };
    int rc = volumes_read_mounts(r->service, &r->caller, sandbox, &mounts, &r->err);
    /* One that has been removed has none. */
    if (rc < 0 && rc != ERR_NOT_FOUND)
        return rc;

    json_add_raw_member(out, key, span_of("{"));
    buf_each(&mounts, const struct volume_mount, mount) {
        json_add_separator(out);
        json_add_string(out, span_of(mount->path));
        buf_add_str(out, ":{");
        add_one(mount, out);
        buf_add_char(out, '}');
    }
    buf_add_char(out, '}');
    return 0;
}

struct list_cursor cursor_of_text(const char *text, const char *id)
{
    struct list_cursor cursor;
    snprintf(cursor.text, sizeof(cursor.text), "%s %s", text, id);
    return cursor;
}

struct list_cursor cursor_of_time(uint64_t time_ms, const char *id)
{
    struct list_cursor cursor;
    snprintf(cursor.text, sizeof(cursor.text), "%020" PRIu64 " %s", time_ms, id);
    return cursor;
}

bool listing_admit_at(struct listing *listing, uint64_t time_ms, const char *id)
{
    return listing_admit(listing, span_of(cursor_of_time(time_ms, id).text));
}

int request_transfer(struct request *r, const struct sandbox *sandbox, struct file_request *request)
{
    request->transfer.wait = request_await;
    request->transfer.data = r;
    request->transfer.timeout_ms = caller_has_quotas(&r->caller) ? TRANSFER_MS : 0;
    return commands_transfer(r->service, &r->caller, &sandbox->machine, request, &r->err);
}

int transfer_read_body(void *request, struct span *bytes)
{
    return request_read(request, bytes);
}

static int send_bytes(void *request, struct span bytes, struct error *err)
{
    struct request *r = request;
    if (!r->status)
        reply_begin(r, "application/octet-stream");
    return reply_piece(r, bytes);
}

int reply_with_transfer(struct request *r, const struct sandbox *sandbox,
                        struct file_request *request)
{
    request->transfer.write = send_bytes;
    int rc = request_transfer(r, sandbox, request);
    if (rc < 0)
        return rc;

    /* An empty file has sent no head yet. */
    rc = send_bytes(r, span_of(""), &r->err);
    if (rc < 0)
        return rc;
    return reply_end(r);
}

int reply_empty(struct request *r)
{
    return reply(r, 200, JSON_TYPE, span_of("{}\n"));
}
