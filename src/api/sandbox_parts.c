#include "api/sandbox_parts.h"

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

bool listing_admit_at(struct listing *listing, uint64_t time_ms, const char *id)
{
    char cursor[PARAMETER_SIZE];
    snprintf(cursor, sizeof(cursor), "%020" PRIu64 " %s", time_ms, id);
    return listing_admit(listing, span_of(cursor));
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
