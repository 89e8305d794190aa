#include "server/lapsed_keys.h"

#include "service/tenants/keys.h"

struct lapsed_key {
    const char *id;
    int error;
    struct error why;
};

static struct key_search {
    struct work work;
    struct service *service;
    struct mailbox *mailbox;
    lapsed_key_fn *on_lapsed;
    struct buf keys, lapsed;
} search;

static int compare_ids(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void report(struct work *work)
{
    buf_each(&search.lapsed, const struct lapsed_key, key)
        search.on_lapsed(key->id, key->error, key->why.message);
    buf_free(&search.lapsed);
    buf_free(&search.keys);
}

static void check_keys(struct work *work)
{
    const char *last = "";
    qsort(search.keys.data, search.keys.len / OBJECT_ID_SIZE, OBJECT_ID_SIZE, compare_ids);
    for (size_t at = 0; at < search.keys.len; at += OBJECT_ID_SIZE) {
        struct lapsed_key key = { search.keys.data + at };
        if (strcmp(key.id, last) != 0)
            key.error = keys_recheck(search.service, key.id, &key.why);
        if (key.error < 0)
            buf_add(&search.lapsed, &key, sizeof(key));
        last = key.id;
    }
    work->run = report;
    mailbox_post(search.mailbox, work);
}

void lapsed_keys_find(struct service *service, struct buf *keys, struct mailbox *mailbox,
                      lapsed_key_fn *on_lapsed)
{
    if (search.keys.len || !keys->len) {
        buf_free(keys);
        return;
    }

    search = (struct key_search){ { .run = check_keys }, service, mailbox, on_lapsed, *keys };
    *keys = (struct buf){ 0 };
    if (!thread_pool_run(&search.work))
        buf_free(&search.keys);
}
