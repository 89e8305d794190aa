/* The lists of version 1. They have the newest first, and a time in place of a cursor. */
#include "api/vercel/vercel.h"
#include "base/json.h"

#include <inttypes.h>

enum {
    /* A time cannot part those that share it, so a page takes up to so many more than its limit. */
    MAX_TIES = 64,
    FULL_PAGE_BYTES = 2 * 1024 * 1024
};

struct time_page {
    struct page page;
    char cursor[24];
    uint64_t limit, since_ms;
    uint64_t count, last_ms;
    bool has_more;
};

static int time_page_begin(struct request *r, struct time_page *out)
{
    int rc = query_page(r, &out->page);
    if (rc < 0)
        return rc;

    rc = query_number(r, "since", 0, INT64_MAX, &out->since_ms);
    if (rc < 0)
        return rc;

    uint64_t until_ms = INT64_MAX;
    rc = query_number(r, "until", 0, INT64_MAX, &until_ms);
    if (rc < 0)
        return rc;

    snprintf(out->cursor, sizeof(out->cursor), "%020" PRIu64, until_ms);
    out->page.after = span_of(out->cursor);
    out->limit = out->page.limit;
    out->page.limit += MAX_TIES + 1;
    return 0;
}

/* Whether the item of this time is to be added now. */
static bool time_page_admit(struct time_page *page, uint64_t time_ms, struct buf *json)
{
    if (time_ms < page->since_ms)
        return false;

    bool is_full = page->count >= page->limit || json->len > FULL_PAGE_BYTES;
    bool is_tie = time_ms == page->last_ms && page->count < page->limit + MAX_TIES;
    page->has_more |= is_full && !is_tie;
    if (page->has_more)
        return false;

    page->count++;
    page->last_ms = time_ms;
    json_add_separator(json);
    return true;
}

static int reply_time_page(struct request *r, const struct time_page *page, struct buf *json)
{
    buf_add_str(json, "],\"pagination\":{");
    json_add_count_member(json, "count", page->count);
    if (page->has_more)
        json_add_count_member(json, "next", page->last_ms);
    else
        json_add_raw_member(json, "next", span_of("null"));
    buf_add_str(json, ",\"prev\":null}}");
    return reply_json(r, 200, json);
}

int get_v1_sandboxes(struct request *r)
{
    struct time_page page = { 0 };
    int rc = time_page_begin(r, &page);
    if (rc < 0)
        return rc;

    auto_buf struct buf sessions = { 0 };
    rc = sandboxes_list_sessions(r->service, &r->caller, NULL, page.page, &sessions, &r->err);
    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"sandboxes\":[");
    buf_each(&sessions, const struct session_row, session)
        if (rc == 0 && time_page_admit(&page, session->created_ms, &json))
            rc = describe_session(r, session, NULL, &json);
    if (rc < 0)
        return rc;
    return reply_time_page(r, &page, &json);
}

int get_v1_snapshots(struct request *r)
{
    struct time_page page = { 0 };
    int rc = time_page_begin(r, &page);
    if (rc < 0)
        return rc;

    auto_buf struct buf snapshots = { 0 };
    rc = snapshots_list(r->service, &r->caller, NULL, page.page, &snapshots, &r->err);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    buf_add_str(&json, "{\"snapshots\":[");
    buf_each(&snapshots, const struct snapshot_row, snapshot)
        if (time_page_admit(&page, snapshot->created_ms, &json))
            describe_snapshot(snapshot, "created", NULL, &json);
    return reply_time_page(r, &page, &json);
}
