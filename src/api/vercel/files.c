/* The routes of files. */
#include "api/vercel/vercel.h"

#include <limits.h>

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

    struct file_request request = { FILE_UNPACK, span_of(""),
                                    .transfer.input.read = transfer_read_body };
    http_find(r->head, "x-cwd", &request.path);
    return request_transfer(r, &sandbox, &request);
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

    struct file_request request = { FILE_READ, span_of(body.joined) };
    return reply_with_transfer(r, &sandbox, &request);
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
                                    .is_recursive = body.makes_parents };
    rc = request_transfer(r, &sandbox, &request);
    if (rc < 0)
        return rc;
    return reply_empty(r);
}
