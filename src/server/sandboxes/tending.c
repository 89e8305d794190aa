/* What no request sees to: sandboxes that stop by themselves, and what a crash has left. */
#include "base/io.h"
#include "base/log.h"
#include "base/time.h"
#include "sandbox/vmm/host.h"
#include "server/sandboxes/sandbox.h"
#include "server/sandboxes/service.h"

#include <poll.h>
#include <pthread.h>
#include <sys/wait.h>

enum {
    LOOK_EVERY_US = 500000
};

static struct error refusal;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf children;

const char *boxes_refusal(void)
{
    return refusal.message[0] ? refusal.message : NULL;
}

void boxes_check_host(void)
{
    struct error why;
    if (host_check(&why) < 0)
        error_format(&refusal, 0, "this server has no sandboxes: %s", why.message);
    else if (host_uses_kvm(&why) == 0 && server.settings.allows_emulation)
        log_message("warn", "start", why.message,
                    "sandboxes are emulated, which is slow and no security boundary");
    else if (host_uses_kvm(&why) == 0)
        error_format(&refusal, 0,
                     "this server has no sandboxes: it lacks hardware virtualisation (%s), and was "
                     "not given --allow-emulation",
                     why.message);
    if (boxes_refusal())
        log_message("warn", "start", NULL, refusal.message);
}

void boxes_note_child(pid_t pid)
{
    pthread_mutex_lock(&lock);
    buf_add(&children, &pid, sizeof(pid));
    pthread_mutex_unlock(&lock);
}

static void collect_children(void)
{
    size_t count = 0;
    pthread_mutex_lock(&lock);
    buf_each(&children, pid_t, pid)
        if (waitpid(*pid, NULL, WNOHANG) == 0)
            buf_items(&children, pid_t)[count++] = *pid;
    buf_truncate(&children, count * sizeof(pid_t));
    pthread_mutex_unlock(&lock);
}

/* With nobody's turn under way, a session that has not begun never will. */
static int tend(const struct places *places, const char *id, struct error *err)
{
    auto_sandbox struct sandbox it = NO_SANDBOX;
    if (!(it.turn = turn_take(id, false)))
        return 0;
    int rc = boxes_find_by_id(places->store, id, &it.box, err);
    if (rc < 0 || !it.box.is_unsettled)
        return rc == -ENOENT ? 0 : rc;
    if (!it.box.session[0])
        return box_discard_unfinished(places, id, err);
    if ((rc = sandbox_complete(places, &it, err)) < 0 ||
        (!it.session.stopped_ms && machine_is_alive(places, it.record.disk)))
        return rc;
    return span_starts(span_of(it.box.name), PASSING_PREFIX) ? box_discard(places, id, err)
                                                             : box_settle(places, &it, err);
}

static bool is_well(const struct places *places, const struct box *box)
{
    struct sandbox it = { *box };
    struct error ignored;
    return sandbox_complete(places, &it, &ignored) == 0 && !it.session.stopped_ms &&
           machine_is_alive(places, it.record.disk);
}

static void *tend_all(void *unused)
{
    do {
        auto_borrowed struct places *places = NULL;
        auto_buf struct buf boxes = { 0 };
        struct error err;
        collect_children();
        if (places_borrow(&places, &err) < 0 ||
            boxes_list_unsettled(places->store, NULL, &boxes, &err) < 0)
            log_message("error", "sandbox", NULL, err.message);
        buf_each(&boxes, const struct box, box)
            if (!is_well(places, box) && tend(places, box->id, &err) < 0)
                log_message("error", "sandbox", box->id, err.message);
    } while (io_wait(server.stopping_fd, POLLIN, monotonic_us() + LOOK_EVERY_US) == -ETIMEDOUT);
    return NULL;
}

bool boxes_start_tending(void)
{
    return thread_spawn(tend_all, NULL);
}
