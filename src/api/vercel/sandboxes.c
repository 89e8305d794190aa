/* The routes that create a sandbox, or name one. */
#include "api/api.h"
#include "api/dispatch.h"
#include "api/vercel/images.h"
#include "api/vercel/settings.h"
#include "base/json.h"

enum {
    MAX_LOG_ENTRIES = 1000
};

static int create(struct request *r, struct sandbox_settings *settings)
{
    /* Each version of the API does here as it does at Vercel. */
    bool is_v3 = route_is_under(r, "/v3/sandboxes");
    settings->source.has_own_folder = is_v3 && !settings->runtime[0];
    if (settings->is_interactive && !is_v3) {
        buf_add(&settings->ports, &(uint16_t){ INTERACTIVE_PORT }, sizeof(uint16_t));
        settings->spec.ports = &settings->ports;
    }
    if (settings->ports.failed)
        return fail_memory(&r->err);

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = sandboxes_create(r->service, &r->caller, &settings->spec, &sandbox, &r->err);
    if (rc < 0)
        return rc;
    return reply_sandbox(r, &sandbox, WITH_ALL);
}

#define CREATE_MEMBERS "image runtime __runtime __interactive source"

int post_sandbox(struct request *r)
{
    auto_settings struct sandbox_settings settings = { 0 };
    int rc = settings_read(r, "name " CREATE_MEMBERS, &settings);
    if (rc < 0)
        return rc;
    return create(r, &settings);
}

/* Versions 1 and 2 promise this runtime, and leave it to the server. */
static int create_with_runtime(struct request *r, struct sandbox_settings *settings)
{
    if (!settings->spec.image && !settings->spec.snapshot)
        settings->spec.image = DEFAULT_RUNTIME;
    return create(r, settings);
}

int post_v2_sandbox(struct request *r)
{
    auto_settings struct sandbox_settings settings = { 0 };
    int rc = settings_read(r, "name " CREATE_MEMBERS, &settings);
    if (rc < 0)
        return rc;
    return create_with_runtime(r, &settings);
}

/* Version 1 can neither resume a sandbox nor delete one. */
int post_v1_sandbox(struct request *r)
{
    auto_settings struct sandbox_settings settings = { 0 };
    int rc = settings_read(r, CREATE_MEMBERS, &settings);
    if (rc < 0)
        return rc;

    settings.spec.is_persistent = &settings.is_persistent;
    settings.spec.is_disposable = true;
    return create_with_runtime(r, &settings);
}

int fork_sandbox(struct request *r)
{
    auto_settings struct sandbox_settings settings = { 0 };
    int rc = settings_read(r, "name image runtime", &settings);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc =
        sandboxes_fork(r->service, &r->caller, r->parameters[0], &settings.spec, &sandbox, &r->err);
    if (rc < 0)
        return rc;
    return reply_sandbox(r, &sandbox, WITH_ALL);
}

/* Returns 1 if it had to be started. */
static int resume(struct request *r, struct sandbox *out)
{
    int rc = dispatch_authorize(r, MAY_WORK);
    if (rc < 0)
        return rc;
    return sandboxes_start(r->service, &r->caller, r->parameters[0], out, &r->err);
}

int get_sandbox(struct request *r)
{
    bool resumes = false;
    int rc = query_flag(r, "resume", &resumes);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    if (resumes)
        rc = resume(r, &sandbox);
    else
        rc = sandboxes_get(r->service, &r->caller, BY_NAME(r->parameters[0]), &sandbox, &r->err);
    if (rc < 0)
        return rc;
    return reply_sandbox(r, &sandbox, rc ? WITH_ALL | WAS_RESUMED : WITH_ALL);
}

static int read_query(struct request *r, struct sandbox_query *query)
{
    unsigned order = SANDBOXES_BY_CREATION, is_descending = true;
    int rc = query_choice(r, "sortBy", "createdAt name statusUpdatedAt currentSnapshotId", &order);
    if (rc < 0)
        return rc;

    rc = query_choice(r, "sortOrder", "asc desc", &is_descending);
    if (rc < 0)
        return rc;

    query->order = order;
    query->page.is_ascending = !is_descending;
    query->name_prefix = query_text(r, "namePrefix");
    query->tag_value = query_text(r, "tags");
    if (query->tag_value.len && !(span_cut(&query->tag_value, ':', &query->tag) && query->tag.len))
        return fail(&r->err, ERR_INVALID, "tags must be KEY:VALUE");
    return 0;
}

static bool admit(struct listing *listing, const struct sandbox *sandbox, enum sandbox_order order)
{
    const struct sandbox_row *row = &sandbox->row;
    const struct session_row *session = &sandbox->session;
    if (order == SANDBOXES_BY_CREATION)
        return listing_admit_at(listing, row->created_ms, row->id);
    if (order == SANDBOXES_BY_STATUS_TIME)
        return listing_admit_at(listing, MAX(session->started_ms, session->stopped_ms), row->id);

    const char *text = order == SANDBOXES_BY_NAME ? row->name : row->snapshot;
    return listing_admit(listing, span_of(cursor_of_text(text, row->id).text));
}

int get_sandboxes(struct request *r)
{
    auto_listing struct listing listing = { 0 };
    struct sandbox_query query = { 0 };
    int rc = listing_begin(r, "sandboxes", &listing, &query.page);
    if (rc < 0)
        return rc;

    rc = read_query(r, &query);
    if (rc < 0)
        return rc;

    auto_buf struct buf sandboxes = { 0 };
    rc = sandboxes_list(r->service, &r->caller, &query, &sandboxes, &r->err);
    buf_each(&sandboxes, const struct sandbox, sandbox)
        if (rc == 0 && admit(&listing, sandbox, query.order))
            rc = describe_sandbox(r, sandbox, NULL, &listing.json);
    if (rc < 0)
        return rc;
    return reply_listing(r, &listing);
}

int patch_sandbox(struct request *r)
{
    auto_settings struct sandbox_settings settings = { 0 };
    int rc = settings_read(r, "currentSnapshotId", &settings);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    rc = sandboxes_update(r->service, &r->caller, r->parameters[0], &settings.spec, &sandbox,
                          &r->err);
    if (rc < 0)
        return rc;
    return reply_sandbox(r, &sandbox, WITH_SANDBOX | WITH_ROUTES);
}

struct removal_reply {
    struct request *r;
    struct buf json;
};

/* What cannot be read, such as a policy whose key is lost, is left out. */
static void describe_removed(void *data, const struct sandbox *sandbox)
{
    struct removal_reply *reply = data;
    buf_add_char(&reply->json, '{');
    describe_sandbox(reply->r, sandbox, "sandbox", &reply->json);
    buf_add_char(&reply->json, '}');
}

int delete_sandbox(struct request *r)
{
    bool deletes_snapshots = false;
    int rc = query_flag(r, "deleteOrphanSnapshots", &deletes_snapshots);
    if (rc < 0)
        return rc;

    struct removal_reply reply = { r };
    struct removal_spec spec = { !deletes_snapshots, describe_removed, &reply };
    rc = sandboxes_remove(r->service, &r->caller, r->parameters[0], spec, &r->err);
    auto_buf struct buf json = reply.json;
    if (rc < 0)
        return rc;
    return reply_json(r, 200, &json);
}

static void keep_entry(const json_t *entry, void *entries)
{
    json_array_append_new(entries, json_deep_copy(entry));
}

static int answer_with_log(struct request *r)
{
    struct log_query query = { .limit = 100 };
    int rc = query_number(r, "limit", 1, MAX_LOG_ENTRIES, &query.limit);
    if (rc == 0)
        rc = query_number(r, "from", 1, INT64_MAX, &query.from);
    if (rc < 0)
        return rc;

    json_auto_t *entries = json_array();
    rc = sandboxes_read_network_log(r->service, &r->caller, r->parameters[0], query, keep_entry,
                                    entries, &r->err);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    size_t count = json_array_size(entries);
    buf_add_str(&json, "{\"entries\":[");
    for (size_t i = 0; i < count; i++) {
        auto_free char *text = json_dumps(json_array_get(entries, i), JSON_COMPACT);
        json_add_separator(&json);
        buf_add_span(&json, span_of(text));
        json.failed |= !text;
    }
    buf_add_str(&json, "]}");
    return reply_json(r, 200, &json);
}

/* Any page may take a search of all the log's files. */
int get_network_log(struct request *r)
{
    return request_answer_as_large(r, answer_with_log);
}
