#include "base/thread_pool.h"

#include "base/cleanup.h"

#include <pthread.h>
#include <signal.h>

enum {
    MAX_THREADS = 2048,
    STACK_BYTES = 2 * 1024 * 1024,
    IDLE_SECONDS = 5
};

struct idle_thread {
    LIST_ENTRY(idle_thread) link;
    pthread_cond_t call;
    struct work *work;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The latest first, so that those which a burst has left can time out. */
static LIST_HEAD(, idle_thread) idle_threads;
static size_t busy_count;

static struct work *await_work(void)
{
    struct idle_thread self = { .call = PTHREAD_COND_INITIALIZER };
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    pthread_mutex_lock(&lock);
    busy_count--;
    LIST_INSERT_HEAD(&idle_threads, &self, link);
    while (!self.work && pthread_cond_clockwait(&self.call, &lock, CLOCK_MONOTONIC, &deadline) == 0)
        ;
    if (!self.work)
        LIST_REMOVE(&self, link);
    pthread_mutex_unlock(&lock);
    return self.work;
}

static void *serve(void *first)
{
    for (struct work *work = first; work; work = await_work())
        work->run(work);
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

bool thread_pool_run(struct work *work)
{
    pthread_mutex_lock(&lock);
    struct idle_thread *idle = LIST_FIRST(&idle_threads);
    if (idle) {
        LIST_REMOVE(idle, link);
        idle->work = work;
        pthread_cond_signal(&idle->call);
    }
    bool has_started = idle || (busy_count < MAX_THREADS && thread_spawn(serve, work));
    busy_count += has_started;
    pthread_mutex_unlock(&lock);
    return has_started;
}

size_t thread_pool_busy_count(void)
{
    pthread_mutex_lock(&lock);
    size_t count = busy_count;
    pthread_mutex_unlock(&lock);
    return count;
}
