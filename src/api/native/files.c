/* The routes of a sandbox's files. Each path is the guest's to read, and none names the host's. */
#include "api/native/sandboxes.h"
#include "base/json.h"
#include "base/notice.h"
#include "base/text.h"
#include "service/sandboxes/following.h"

#include <sys/stat.h>

struct file_call {
    struct sandbox sandbox;
    char path[PATH_MAX], other[PATH_MAX];
    struct file_request request;
};

static void file_call_free(struct file_call *call)
{
    sandbox_release(&call->sandbox);
}

#define auto_file_call auto_with(file_call_free)
#define FILE_CALL(action) ((struct file_call){ NO_SANDBOX, .request = { action } })

static int query_path(struct request *r, const char *name, char out[PATH_MAX])
{
    struct span text = query_text(r, name);
    if (!text.len)
        return fail(&r->err, ERR_INVALID, "%s is missing", name);
    if (text.len >= PATH_MAX)
        return fail(&r->err, ERR_INVALID, "%s exceeds %d bytes", name, PATH_MAX - 1);
    if (!text_is_plain(text))
        return fail(&r->err, ERR_INVALID, "%s has a NUL, or is not UTF-8", name);
    snprintf(out, PATH_MAX, "%.*s", SPAN_ARGS(text));
    return 0;
}

/* The query may have only these keys. */
static int begin_call(struct request *r, const char *keys, struct file_call *call)
{
    int rc = connect_sandbox(r, &call->sandbox);
    if (rc < 0)
        return rc;

    rc = query_refuse_others(r, keys);
    if (rc < 0)
        return rc;

    rc = query_path(r, "path", call->path);
    if (rc < 0)
        return rc;
    call->request.path = span_of(call->path);
    return query_flag(r, "recursive", &call->request.is_recursive);
}

static int finish_call(struct request *r, struct file_call *call)
{
    int rc = request_transfer(r, &call->sandbox, &call->request);
    if (rc < 0)
        return rc;
    return reply_empty(r);
}

int download_file(struct request *r)
{
    auto_file_call struct file_call call = FILE_CALL(FILE_READ);
    int rc = begin_call(r, "path", &call);
    if (rc < 0)
        return rc;
    return reply_with_transfer(r, &call.sandbox, &call.request);
}

int upload_file(struct request *r)
{
    auto_file_call struct file_call call = FILE_CALL(FILE_WRITE);
    int rc = begin_call(r, "path mode", &call);
    if (rc < 0)
        return rc;

    uint64_t mode = 0;
    rc = query_number(r, "mode", 0, ACCESSPERMS, &mode);
    if (rc < 0)
        return rc;

    call.request.mode = query_text(r, "mode").len ? &mode : NULL;
    call.request.transfer.input.read = transfer_read_body;
    return finish_call(r, &call);
}

int remove_file(struct request *r)
{
    auto_file_call struct file_call call = FILE_CALL(FILE_REMOVE);
    int rc = begin_call(r, "path recursive", &call);
    if (rc < 0)
        return rc;
    return finish_call(r, &call);
}

int rename_file(struct request *r)
{
    auto_file_call struct file_call call = FILE_CALL(FILE_RENAME);
    int rc = begin_call(r, "path to", &call);
    if (rc < 0)
        return rc;

    rc = query_path(r, "to", call.other);
    if (rc < 0)
        return rc;
    call.request.other = call.other;
    return finish_call(r, &call);
}

int create_folder(struct request *r)
{
    auto_file_call struct file_call call = FILE_CALL(FILE_MAKE_FOLDER);
    call.request.is_recursive = true;
    int rc = begin_call(r, "path", &call);
    if (rc < 0)
        return rc;
    return finish_call(r, &call);
}

static void pass_guest_warning(const char *line)
{
    notice_give("in the sandbox: %s", line);
}

int download_tree(struct request *r)
{
    auto_file_call struct file_call call = FILE_CALL(FILE_SEND_TREE);
    int rc = begin_call(r, "path", &call);
    if (rc < 0)
        return rc;

    call.request.transfer.on_warning = r->server->program ? pass_guest_warning : NULL;
    return reply_with_transfer(r, &call.sandbox, &call.request);
}

int upload_tree(struct request *r)
{
    auto_file_call struct file_call call = FILE_CALL(FILE_RECEIVE_TREE);
    int rc = begin_call(r, "path name", &call);
    if (rc < 0)
        return rc;

    rc = query_path(r, "name", call.other);
    if (rc < 0)
        return rc;
    call.request.other = call.other;
    call.request.transfer.input.read = transfer_read_body;
    return finish_call(r, &call);
}

static const char *type_of(uint32_t mode)
{
    if (S_ISREG(mode))
        return "file";
    if (S_ISDIR(mode))
        return "directory";
    return S_ISLNK(mode) ? "symlink" : "other";
}

static int send_entry(void *request, const struct file_entry *entry, struct error *err)
{
    struct buf event = event_begin("entry");
    json_add_span_member(&event, "name", entry->name);
    json_add_text_member(&event, "type", type_of(entry->mode));
    json_add_count_member(&event, "sizeBytes", MIN(entry->size_bytes, MAX_JSON_NUMBER));
    json_add_count_member(&event, "mode", entry->mode & ALLPERMS);
    json_add_count_member(&event, "uid", entry->uid);
    json_add_count_member(&event, "gid", entry->gid);
    json_add_count_member(&event, "modifiedAtMs", MIN(entry->modified_ms, MAX_JSON_NUMBER));
    json_add_span_member(&event, "target", entry->target);
    return event_send(request, &event);
}

static int send_entries(struct request *r, enum file_action action)
{
    auto_file_call struct file_call call = FILE_CALL(action);
    int rc = begin_call(r, "path", &call);
    if (rc < 0)
        return rc;

    call.request.visit = send_entry;
    rc = request_transfer(r, &call.sandbox, &call.request);
    if (rc < 0)
        return event_send_failure(r, rc);

    struct buf event = event_begin("end");
    return event_send_last(r, &event);
}

int show_file(struct request *r)
{
    return send_entries(r, FILE_DESCRIBE);
}

int list_folder(struct request *r)
{
    return send_entries(r, FILE_LIST);
}

struct change_stream {
    struct folder_follower folder;
    uint64_t heartbeat_us;
};

static int step_through_changes(struct request *r, void *state)
{
    static const char *const names[CHANGE_TYPE_END] = {
        [CHANGE_READY] = "ready",     [CHANGE_CREATED] = "created", [CHANGE_MODIFIED] = "modified",
        [CHANGE_REMOVED] = "removed", [CHANGE_MISSED] = "missed",
    };
    struct change_stream *stream = state;
    struct file_change change;
    int rc = folder_follower_next(&stream->folder, &change, &r->err);
    if (rc < 0)
        return event_send_failure(r, rc);
    if (rc == 0)
        return events_await(r, stream->folder.follower.exec.connection.fd, PAUSED_POLL_US,
                            &stream->heartbeat_us);

    struct buf event = event_begin(names[change.type]);
    json_add_span_member(&event, "path", change.path);
    rc = event_send(r, &event);
    return rc < 0 ? rc : STREAM_HAS_MORE;
}

static void release_changes(void *state)
{
    struct change_stream *stream = state;
    folder_follower_close(&stream->folder);
}

int watch_folder(struct request *r)
{
    static const struct stream_type type = { step_through_changes, release_changes };
    auto_file_call struct file_call call = FILE_CALL(FILE_LIST);
    int rc = begin_call(r, "path recursive", &call);
    if (rc < 0)
        return rc;

    rc = events_begin_stream(r, &type, sizeof(struct change_stream), STOP_ENDS_STREAM);
    if (rc < 0)
        return rc;

    struct folder_follower *folder = &((struct change_stream *)r->stream.state)->folder;
    folder->follower = follower_new(r->service, &r->caller, r->parameters[0]);
    folder->is_recursive = call.request.is_recursive;
    buf_add_str(&folder->path, call.path);
    return folder->path.failed ? fail_memory(&r->err) : 0;
}
