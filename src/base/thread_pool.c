#include "base/thread_pool.h"

#include "base/cleanup.h"

#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

enum {
    MAX_THREADS = 2048,
    STACK_BYTES = 2 * 1024 * 1024,
    IDLE_SECONDS = 5,
    /* Such a thread gets a tenth of a core that another wants too. */
    BACKGROUND_NICENESS = 10
};

struct idle_thread {
    LIST_ENTRY(idle_thread) link;
    pthread_cond_t call;
    struct work *work;
};

/* The latest first, so that those which a burst has left can time out. */
LIST_HEAD(idle_list, idle_thread);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Two lists, because a thread that has lowered its priority may not raise it again. */
static struct idle_list ordinary_threads, background_threads;
static size_t busy_count;

static struct work *await_work(struct idle_list *idle_threads)
{
    struct idle_thread self = { .call = PTHREAD_COND_INITIALIZER };
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    pthread_mutex_lock(&lock);
    busy_count--;
    LIST_INSERT_HEAD(idle_threads, &self, link);
    while (!self.work && pthread_cond_clockwait(&self.call, &lock, CLOCK_MONOTONIC, &deadline) == 0)
        ;
    if (!self.work)
        LIST_REMOVE(&self, link);
    pthread_mutex_unlock(&lock);
    return self.work;
}

static void *serve(void *first)
{
    for (struct work *work = first; work; work = await_work(&ordinary_threads))
        work->run(work);
    return NULL;
}

static void *serve_in_background(void *first)
{
    /* On Linux, this changes the calling thread alone. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + BACKGROUND_NICENESS);
    for (struct work *work = first; work; work = await_work(&background_threads))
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

static bool hand_over(struct work *work, struct idle_list *idle_threads, void *(*start)(void *))
{
    pthread_mutex_lock(&lock);
    struct idle_thread *idle = LIST_FIRST(idle_threads);
    if (idle) {
        LIST_REMOVE(idle, link);
        idle->work = work;
        pthread_cond_signal(&idle->call);
    }
    bool has_started = idle || (busy_count < MAX_THREADS && thread_spawn(start, work));
    busy_count += has_started;
    pthread_mutex_unlock(&lock);
    return has_started;
}

bool thread_pool_run(struct work *work)
{
    return hand_over(work, &ordinary_threads, serve);
}

bool thread_pool_run_in_background(struct work *work)
{
    return hand_over(work, &background_threads, serve_in_background);
}

size_t thread_pool_busy_count(void)
{
    pthread_mutex_lock(&lock);
    size_t count = busy_count;
    pthread_mutex_unlock(&lock);
    return count;
}
