/* The routes of files. */
#include "api/vercel/vercel.h"

#include <limits.h>

enum {
    /* A guest that neither reads nor ends holds a thread until then. */
    TRANSFER_MS = 3600 * 1000
};

static int transfer(struct request *r, const struct sandbox *sandbox, struct file_request *request)
{
    request->transfer.wait = request_await;
    request->transfer.data = r;
    request->transfer.timeout_ms = TRANSFER_MS;
    return commands_transfer(r->service, &r->caller, &sandbox->machine, request, &r->err);
}

static int reply_empty(struct request *r)
{
    return reply(r, 200, JSON_TYPE, span_of("{}\n"));
}

static int read_body(void *request, struct span *bytes)
{
    return request_read(request, bytes);
}

/* A client that is still sending may not read an answer, and an archive can end before its body. */
static int drop_body(struct request *r)
{
    struct span bytes;
    int rc;
    do
        rc = request_read(r, &bytes);
    while (rc == 0 && bytes.len);
    return rc;
}

static int unpack_body(struct request *r)
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = session_connect(r, &sandbox);
    if (rc < 0)
        return rc;

    struct file_request request = { FILE_UNPACK, span_of(""), .transfer.input.read = read_body };
    http_find(r->head, "x-cwd", &request.path);
    return transfer(r, &sandbox, &request);
}

int write_files(struct request *r)
{
    int rc = unpack_body(r);
    if (rc < 0 && rc != ERR_NOT_RUNNING && rc != ERR_FILE_FAILED)
        return rc;

    int dropped = drop_body(r);
    if (dropped < 0)
        return dropped;
    return rc < 0 ? rc : reply_empty(r);
}

struct path_body {
    char path[PATH_MAX + 1], folder[PATH_MAX + 1];
    bool makes_parents;
    char joined[2 * (PATH_MAX + 1)];
};

static int connect_with_path(struct request *r, const struct member *members,
                             struct path_body *body, struct sandbox *sandbox)
{
    int rc = request_read_json(r, SMALL_BODY_BYTES);
    if (rc < 0)
        return rc;

    rc = session_connect(r, sandbox);
    if (rc < 0)
        return rc;

    rc = members_read(REQUEST_BODY(r), members, body, &r->err);
    if (body->path[0] == '/' || !body->folder[0])
        COPY_TEXT(body->joined, body->path);
    else
        snprintf(body->joined, sizeof(body->joined), "%s/%s", body->folder, body->path);
    return rc;
}

static int send_bytes(void *request, struct span bytes, struct error *err)
{
    struct request *r = request;
    if (!r->status)
        reply_begin(r, "application/octet-stream");
    return reply_piece(r, bytes);
}

int read_file(struct request *r)
{
    static const struct member members[] = {
        { "path", CHARS_AT(struct path_body, path), .is_required = true },
        { "cwd", CHARS_AT(struct path_body, folder) },
        { 0 },
    };
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct path_body body = { 0 };
    int rc = connect_with_path(r, members, &body, &sandbox);
    if (rc < 0)
        return rc;

    struct file_request request = { FILE_READ, span_of(body.joined), .transfer.write = send_bytes };
    rc = transfer(r, &sandbox, &request);
    if (rc < 0)
        return rc;

    /* An empty file has sent no head yet. */
    rc = send_bytes(r, span_of(""), &r->err);
    if (rc < 0)
        return rc;
    return reply_end(r);
}

int make_folder(struct request *r)
{
    static const struct member members[] = {
        { "path", CHARS_AT(struct path_body, path), .is_required = true },
        { "cwd", CHARS_AT(struct path_body, folder) },
        { "recursive", FLAG_AT(struct path_body, makes_parents) },
        { 0 },
    };
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    struct path_body body = { .makes_parents = true };
    int rc = connect_with_path(r, members, &body, &sandbox);
    if (rc < 0)
        return rc;

    struct file_request request = { FILE_MAKE_FOLDER, span_of(body.joined),
                                    .makes_parents = body.makes_parents };
    rc = transfer(r, &sandbox, &request);
    if (rc < 0)
        return rc;
    return reply_empty(r);
}
