#include "service/runs/watch.h"

#include <pthread.h>
#include <sys/eventfd.h>

enum {
    BUCKET_COUNT = 4096
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(watch_list, run_watch) buckets[BUCKET_COUNT];

static struct watch_list *bucket_of(const char *id)
{
    size_t hash = 0;
    for (; *id; id++)
        hash = hash * 31 + (uint8_t)*id;
    return &buckets[hash % BUCKET_COUNT];
}

/* Why a run could not go on, until a watch has reported that. */
struct run_refusal {
    LIST_ENTRY(run_refusal) link;
    char id[OBJECT_ID_SIZE];
    struct error why;
};

static LIST_HEAD(, run_refusal) refusals;

void run_outcome_free(struct run_outcome *outcome)
{
    buf_free(&outcome->json);
    buf_free(&outcome->calls);
    buf_free(&outcome->events);
}

int run_watch_start(struct run_watch *watch, const char *id, struct error *err)
{
    watch->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (watch->fd < 0)
        return fail_errno(err, -errno, "cannot watch a run");

    COPY_TEXT(watch->id, id);
    watch->has_started = true;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(bucket_of(watch->id), watch, link);
    pthread_mutex_unlock(&lock);
    return 0;
}

/* With the lock. */
static void take_refusal(struct run_watch *watch)
{
    struct run_refusal *refusal;
    LIST_FOREACH(refusal, &refusals, link)
        if (strcmp(refusal->id, watch->id) == 0)
            break;
    if (!refusal)
        return;
    watch->failure = fail(&watch->why, ERR_TRY_AGAIN, "%s", refusal->why.message);
    LIST_REMOVE(refusal, link);
    free(refusal);
}

int run_watch_clear(struct run_watch *watch, struct error *err)
{
    eventfd_read(watch->fd, &(eventfd_t){ 0 });
    pthread_mutex_lock(&lock);
    take_refusal(watch);
    int rc = watch->failure ? fail(err, watch->failure, "%s", watch->why.message) : 0;
    pthread_mutex_unlock(&lock);
    return rc;
}

void run_watch_end(struct run_watch *watch)
{
    if (!watch->has_started)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(watch, link);
    pthread_mutex_unlock(&lock);
    close_fd(&watch->fd);
    run_outcome_free(&watch->unstored_outcome);
}

static void notify(const char *id, int failure, const char *message, struct run_outcome *outcome)
{
    struct run_watch *watch;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(watch, bucket_of(id), link) {
        if (strcmp(watch->id, id) != 0)
            continue;
        if (failure)
            watch->failure = fail(&watch->why, failure, "%s", message);
        if (outcome) {
            watch->unstored_outcome = *outcome;
            *take_pointer(&outcome) = (struct run_outcome){ 0 };
            watch->has_unstored_outcome = true;
        }
        eventfd_write(watch->fd, 1);
    }
    pthread_mutex_unlock(&lock);
}

void run_watches_notify(const char *id)
{
    notify(id, 0, NULL, NULL);
}

void run_watches_fail(const char *id, int code, const char *message)
{
    notify(id, code, message, NULL);
}

void run_watches_refuse(const char *id, const struct error *why)
{
    struct run_refusal *refusal = malloc(sizeof(*refusal));
    if (refusal) {
        COPY_TEXT(refusal->id, id);
        refusal->why = *why;
        pthread_mutex_lock(&lock);
        LIST_INSERT_HEAD(&refusals, refusal, link);
        pthread_mutex_unlock(&lock);
    }
    notify(id, ERR_TRY_AGAIN, why->message, NULL);
}

void run_watches_finish(const char *id, struct run_outcome *outcome)
{
    notify(id, 0, NULL, outcome);
}
