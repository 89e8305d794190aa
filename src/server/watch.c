#include "server/watch.h"

#include "base/buf.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watch) watches;

int watch_start(struct watch *watch, const char *id, struct error *err)
{
    *watch = (struct watch){ .id = id, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
    int rc = watch->fd < 0 ? fail_errno(err, -errno, "cannot watch a run") : 0;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&watches, watch, link);
    pthread_mutex_unlock(&lock);
    return rc;
}

void watch_clear(struct watch *watch)
{
    eventfd_read(watch->fd, &(eventfd_t){ 0 });
}

void watch_end(struct watch *watch)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(watch, link);
    pthread_mutex_unlock(&lock);
    close_fd(&watch->fd);
}

void watches_notify(const char *id, bool is_failure)
{
    struct watch *watch;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(watch, &watches, link) {
        if (strcmp(watch->id, id) != 0)
            continue;
        if (is_failure)
            watch->has_failure = true;
        eventfd_write(watch->fd, 1);
    }
    pthread_mutex_unlock(&lock);
}
