#include "server/webhook.h"

#include "base/json.h"
#include "base/log.h"
#include "base/time.h"
#include "server/metrics.h"
#include "store/announcements.h"
#include "store/approvals.h"
#include "tenancy/keys.h"
#include "tools/post.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>

enum {
    TIMEOUT_MS = 10000,
    /* The waits are 1, 4, 16 seconds and so on, up to an hour. */
    MAX_ATTEMPTS = 16,
    MAX_WAIT_MS = 3600 * 1000
};

struct courier {
    LIST_ENTRY(courier) link;
    struct errand errand;
    char tenant[NAME_SIZE];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, courier) couriers;

int webhooks_set_up(struct error *err)
{
    return post_set_up(err);
}

/* It says that there is one, and not what it holds: that takes a key. */
static bool write_body(const struct approval *approval, void *body)
{
    if (!span_is(approval->state, "pending"))
        return false;
    struct approval brief = *approval;
    span_cut(&(struct span){ approval->url.data, approval->url.len }, '?', &brief.url);
    buf_add_str(body, "{\"type\":\"approval.created\",\"data\":");
    approval_add_json(body, &brief, false);
    buf_add_char(body, '}');
    return false;
}

static int deliver(const struct tenant *tenant, const char *id, struct span body, struct error *err)
{
    auto_buf struct buf message = { 0 };
    auto_buf struct buf headers = { 0 };
    uint64_t seconds = wall_ms() / 1000;
    buf_printf(&message, "%s.%" PRIu64 ".%.*s", id, seconds, SPAN_ARGS(body));
    buf_printf(&headers, "webhook-id: %s\nwebhook-timestamp: %" PRIu64 "\nwebhook-signature: ", id,
               seconds);
    auto_post struct post post = { tenant->webhook_url, .body = body, .timeout_ms = TIMEOUT_MS };
    int rc = webhook_sign(tenant, buf_span(&message), &headers, err);
    post.headers = buf_span(&headers);
    if (rc == 0 && (rc = post_send(&post, err)) == -EMSGSIZE)
        rc = 0;
    return rc == 0 && post.status / 100 != 2 ? fail(err, -EIO, "it answered %ld", post.status) : rc;
}

static int announce(struct cordon_store *store, struct announcement *it, struct error *err)
{
    struct tenant tenant;
    auto_buf struct buf body = { 0 };
    int rc = tenants_find(store, it->tenant, &tenant, err)
                 ?: approvals_list(store,
                                   &(struct approval_query){ .id = it->approval, .is_brief = true },
                                   write_body, &body, err);
    if (rc < 0 || !body.len || !tenant.webhook_url[0])
        return rc ?: announcements_remove(store, it->approval, err);
    if (deliver(&tenant, it->approval, buf_span(&body), err) == 0) {
        metrics.webhooks_delivered++;
        return announcements_remove(store, it->approval, err);
    }
    metrics.webhooks_failed++;
    log_message("warn", "webhook", it->approval, err->message);
    it->due_ms = wall_ms() + MIN(UINT64_C(1000) << 2 * it->attempts, (uint64_t)MAX_WAIT_MS);
    return ++it->attempts < MAX_ATTEMPTS ? announcements_put(store, it, err)
                                         : announcements_remove(store, it->approval, err);
}

static void retire(struct courier *courier)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(courier, link);
    pthread_mutex_unlock(&lock);
    free(courier);
}

static void go_round(struct errand *errand)
{
    struct courier *courier = errand_owner(errand, struct courier);
    auto_borrowed struct places *places = NULL;
    struct error err;
    int rc = places_borrow(&places, &err);
    while (rc == 0 && !server.is_stopping) {
        auto_buf struct buf due = { 0 };
        if ((rc = announcements_list_due(places->store, courier->tenant, &due, &err)) < 0 ||
            !due.len)
            break;
        rc = announce(places->store, buf_items(&due, struct announcement), &err);
    }
    if (rc < 0)
        log_message("error", "webhook", courier->tenant, err.message);
    retire(courier);
}

static struct courier *hire(const char *tenant)
{
    struct courier *courier;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(courier, &couriers, link)
        if (strcmp(courier->tenant, tenant) == 0)
            break;
    courier = courier ? NULL : malloc(sizeof(*courier));
    if (courier) {
        courier->errand.run = go_round;
        memcpy(courier->tenant, tenant, sizeof(courier->tenant));
        LIST_INSERT_HEAD(&couriers, courier, link);
    }
    pthread_mutex_unlock(&lock);
    return courier;
}

int webhooks_send_due(const struct places *places, struct error *err)
{
    auto_buf struct buf due = { 0 };
    int rc = announcements_list_due(places->store, NULL, &due, err);
    buf_each(&due, const struct announcement, each) {
        struct courier *courier = hire(each->tenant);
        if (courier && !threads_start(&courier->errand))
            retire(courier);
    }
    return rc;
}
