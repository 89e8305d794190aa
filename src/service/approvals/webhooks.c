#include "service/approvals/webhooks.h"

#include "base/log.h"
#include "base/thread_pool.h"
#include "base/time.h"
#include "service/approvals/approvals.h"
#include "service/context.h"
#include "service/tenants/signing.h"
#include "store/deliveries.h"
#include "tools/post.h"

#include <inttypes.h>

enum {
    TIMEOUT_MS = 10000,
    /* The waits are 1, 4, 16 seconds and so on, up to an hour. */
    MAX_ATTEMPTS = 16,
    MAX_WAIT_MS = 3600 * 1000
};

/* The thread that makes one tenant's deliveries. */
struct webhook_sender {
    LIST_ENTRY(webhook_sender) link;
    struct work work;
    struct service *service;
    char tenant[NAME_SIZE];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, webhook_sender) senders;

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
    approval_add_json(body, &brief);
    buf_add_char(body, '}');
    return false;
}

static int post_signed(const struct tenant *tenant, const char *id, struct span body,
                       struct error *err)
{
    auto_buf struct buf message = { 0 };
    auto_buf struct buf headers = { 0 };
    uint64_t seconds = wall_ms() / 1000;
    buf_printf(&message, "%s.%" PRIu64 ".%.*s", id, seconds, SPAN_ARGS(body));
    buf_printf(&headers, "webhook-id: %s\nwebhook-timestamp: %" PRIu64 "\nwebhook-signature: ", id,
               seconds);
    int rc = webhook_sign(tenant, buf_span(&message), &headers, err);
    if (rc < 0)
        return rc;

    auto_post struct post post = { tenant->webhook_url, .headers = buf_span(&headers), .body = body,
                                   .timeout_ms = TIMEOUT_MS };
    rc = post_send(&post, err);
    if (rc < 0 && rc != ERR_TOO_LARGE)
        return rc;
    return post.status / 100 == 2 ? 0 : fail(err, ERR_INTERNAL, "it answered %ld", post.status);
}

static int deliver(const struct context *context, const struct delivery *delivery,
                   struct error *err)
{
    struct cordon_store *store = context->store;
    struct tenant tenant;
    int rc = tenant_row_find(store, delivery->tenant, &tenant, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf body = { 0 };
    struct approval_query query = { .id = delivery->approval, .is_brief = true };
    rc = approval_rows_list(store, &query, write_body, &body, err);
    if (rc < 0)
        return rc;
    if (!body.len || !tenant.webhook_url[0])
        return delivery_row_remove(store, delivery->approval, err);

    if (post_signed(&tenant, delivery->approval, buf_span(&body), err) == 0) {
        context->service->metrics.webhooks_delivered++;
        return delivery_row_remove(store, delivery->approval, err);
    }
    context->service->metrics.webhooks_failed++;
    log_message("warn", "webhook", delivery->approval, err->message);
    if (delivery->attempts + 1 >= MAX_ATTEMPTS)
        return delivery_row_remove(store, delivery->approval, err);

    uint64_t wait_ms = MIN(UINT64_C(1000) << 2 * delivery->attempts, (uint64_t)MAX_WAIT_MS);
    return delivery_row_postpone(store, delivery, wall_ms() + wait_ms, err);
}

static int deliver_all(const struct webhook_sender *sender, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, sender->service, err);
    while (rc == 0 && !sender->service->is_shutting_down) {
        auto_buf struct buf due = { 0 };
        rc = delivery_rows_list_due(context.store, sender->tenant, &due, err);
        if (rc < 0 || !due.len)
            break;
        rc = deliver(&context, buf_items(&due, struct delivery), err);
    }
    return rc;
}

static void sender_remove(struct webhook_sender *sender)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(sender, link);
    pthread_mutex_unlock(&lock);
    free(sender);
}

static void run_sender(struct work *work)
{
    struct webhook_sender *sender = work_owner(work, struct webhook_sender);
    struct error err;
    if (deliver_all(sender, &err) < 0)
        log_message("error", "webhook", sender->tenant, err.message);
    sender_remove(sender);
}

/* NULL if the tenant has one already. */
static struct webhook_sender *sender_add(struct service *service, const char *tenant)
{
    struct webhook_sender *sender;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(sender, &senders, link)
        if (strcmp(sender->tenant, tenant) == 0)
            break;
    sender = sender ? NULL : malloc(sizeof(*sender));
    if (sender) {
        *sender = (struct webhook_sender){ .work.run = run_sender, .service = service };
        COPY_TEXT(sender->tenant, tenant);
        LIST_INSERT_HEAD(&senders, sender, link);
    }
    pthread_mutex_unlock(&lock);
    return sender;
}

int webhooks_send_due(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf due = { 0 };
    rc = delivery_rows_list_due(context.store, NULL, &due, err);
    buf_each(&due, const struct delivery, each) {
        struct webhook_sender *sender = sender_add(service, each->tenant);
        if (sender && !thread_pool_run(&sender->work))
            sender_remove(sender);
    }
    return rc;
}
