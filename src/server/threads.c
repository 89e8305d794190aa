#include "server/threads.h"

#include "base/cleanup.h"

#include <event2/event.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

enum {
    MAX_THREADS = 2048,
    STACK_BYTES = 2 * 1024 * 1024,
    IDLE_SECONDS = 5
};

struct idler {
    LIST_ENTRY(idler) link;
    pthread_cond_t call;
    struct errand *errand;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The latest first, so that those which a burst has left can time out. */
static LIST_HEAD(, idler) idlers;
static size_t busy_count;

static struct errand *await_errand(void)
{
    struct idler self = { .call = PTHREAD_COND_INITIALIZER };
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    pthread_mutex_lock(&lock);
    busy_count--;
    LIST_INSERT_HEAD(&idlers, &self, link);
    while (!self.errand &&
           pthread_cond_clockwait(&self.call, &lock, CLOCK_MONOTONIC, &deadline) == 0)
        ;
    if (!self.errand)
        LIST_REMOVE(&self, link);
    pthread_mutex_unlock(&lock);
    return self.errand;
}

static void *work(void *first)
{
    for (struct errand *errand = first; errand; errand = await_errand())
        errand->run(errand);
    return NULL;
}

bool thread_spawn(void *(*run)(void *data), void *data)
{
    pthread_attr_t settings;
    pthread_t thread;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_init(&settings);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    bool has_started = pthread_attr_setsigmask_np(&settings, &all) == 0 &&
                       pthread_create(&thread, &settings, run, data) == 0;
    pthread_attr_destroy(&settings);
    return has_started;
}

bool threads_start(struct errand *errand)
{
    pthread_mutex_lock(&lock);
    struct idler *idler = LIST_FIRST(&idlers);
    if (idler) {
        LIST_REMOVE(idler, link);
        idler->errand = errand;
        pthread_cond_signal(&idler->call);
    }
    bool has_started = idler || (busy_count < MAX_THREADS && thread_spawn(work, errand));
    busy_count += has_started;
    pthread_mutex_unlock(&lock);
    return has_started;
}

size_t threads_busy_count(void)
{
    pthread_mutex_lock(&lock);
    size_t count = busy_count;
    pthread_mutex_unlock(&lock);
    return count;
}

STAILQ_HEAD(errands, errand);

struct mailbox {
    pthread_mutex_t lock;
    struct errands errands;
    int fd;
};

static void on_mail(int fd, short events, void *data)
{
    struct mailbox *mailbox = data;
    struct errands taken = STAILQ_HEAD_INITIALIZER(taken);
    eventfd_read(fd, &(eventfd_t){ 0 });
    pthread_mutex_lock(&mailbox->lock);
    STAILQ_CONCAT(&taken, &mailbox->errands);
    pthread_mutex_unlock(&mailbox->lock);
    for (struct errand *errand = STAILQ_FIRST(&taken), *next; errand; errand = next) {
        next = STAILQ_NEXT(errand, link);
        errand->run(errand);
    }
}

struct mailbox *mailbox_new(struct event_base *loop)
{
    auto_close int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    auto_free struct mailbox *mailbox = fd < 0 ? NULL : malloc(sizeof(*mailbox));
    struct event *mail =
        mailbox ? event_new(loop, fd, EV_READ | EV_PERSIST, on_mail, mailbox) : NULL;
    if (!mail || event_add(mail, NULL) < 0)
        return NULL;
    *mailbox = (struct mailbox){ PTHREAD_MUTEX_INITIALIZER,
                                 STAILQ_HEAD_INITIALIZER(mailbox->errands), take_fd(&fd) };
    return take_pointer(&mailbox);
}

void mailbox_post(struct mailbox *mailbox, struct errand *errand)
{
    pthread_mutex_lock(&mailbox->lock);
    bool was_empty = STAILQ_EMPTY(&mailbox->errands);
    STAILQ_INSERT_TAIL(&mailbox->errands, errand, link);
    pthread_mutex_unlock(&mailbox->lock);
    if (was_empty)
        eventfd_write(mailbox->fd, 1);
}
