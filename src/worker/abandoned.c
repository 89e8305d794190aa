#include "worker/abandoned.h"

#include "worker/channel.h"
#include "worker/races.h"

#include <sys/queue.h>

/* The promises on the way from a call to its races, innermost first. */
struct watch {
    TAILQ_ENTRY(watch) link;
    uint32_t index;
    enum wire_waiting waiting;
    bool is_new, was_born_lost;
    size_t count;
    struct {
        JSValue promise;
        bool is_marked_unread;
    } path[RACE_MAX_CONTESTANTS];
};

static TAILQ_HEAD(, watch) watches = TAILQ_HEAD_INITIALIZER(watches);

static bool is_pending(JSValueConst promise)
{
    return JS_PromiseState(ctx, promise) == JS_PROMISE_PENDING;
}

static void keep_promises(struct watch *watch, bool (*is_kept)(JSValueConst promise))
{
    size_t kept = 0;
    for (size_t i = 0; i < watch->count; i++) {
        if (is_kept(watch->path[i].promise))
            watch->path[kept++] = watch->path[i];
        else
            JS_FreeValue(ctx, watch->path[i].promise);
    }
    watch->count = kept;
}

static void find_path(struct watch *watch, JSValueConst start)
{
    JSValueConst found[RACE_MAX_CONTESTANTS];
    size_t count = race_find_members(start, found);
    for (size_t i = 0; i < count; i++)
        JS_DupValue(ctx, found[i]);
    for (size_t i = 0; i < watch->count; i++)
        JS_FreeValue(ctx, watch->path[i].promise);
    for (size_t i = 0; i < count; i++) {
        watch->path[i].promise = found[i];
        watch->path[i].is_marked_unread = false;
    }
    watch->count = count;
}

void abandoned_watch(struct watch **watch, uint32_t index, JSValueConst resolve)
{
    if (!*watch) {
        *watch = js_malloc(ctx, sizeof(**watch));
        **watch = (struct watch){ .index = index, .is_new = true };
        TAILQ_INSERT_TAIL(&watches, *watch, link);
    }
    if ((*watch)->waiting == WAITING_GOES_ON)
        find_path(*watch, race_promise_of(resolve));
}

static void set_waiting(struct watch *watch, enum wire_waiting waiting)
{
    watch->waiting = waiting;
    struct buf *out = channel_begin(MSG_WAITING);
    buf_add_u32(out, watch->index);
    buf_add_u8(out, (uint8_t)waiting);
    channel_end();
}

static bool share_work(const struct watch *a, const struct watch *b)
{
    for (size_t i = 0; i < a->count; i++) {
        for (size_t j = 0; j < b->count; j++) {
            if (JS_StrictEq(ctx, a->path[i].promise, b->path[j].promise))
                return true;
        }
    }
    return false;
}

static enum wire_waiting reason_for_loss(const struct watch *watch, enum watch_moment moment)
{
    const struct watch *other = watch->was_born_lost ? TAILQ_FIRST(&watches) : NULL;
    for (; other; other = TAILQ_NEXT(other, link)) {
        if (other->waiting != WAITING_GOES_ON && share_work(watch, other))
            return other->waiting;
    }
    return moment == WATCH_AFTER_TIMER ? WAITING_TIMED_OUT : WAITING_LOST_RACE;
}

/* An answer cannot make a call time out, so after one it looks only at the calls that are new. */
static void update_wanted(struct watch *watch, enum watch_moment moment)
{
    keep_promises(watch, is_pending);
    if (!watch->count || (moment == WATCH_AFTER_ANSWER && !watch->is_new))
        return;
    if (!race_may_be_lost(watch->path[0].promise))
        return;
    keep_promises(watch, race_may_be_lost);
    watch->was_born_lost = watch->is_new && moment != WATCH_BEFORE_TIMER;
    set_waiting(watch, reason_for_loss(watch, moment));
}

/* Whether the script has come back for a result that was late, as with `await work`. */
static bool was_read_after_all(struct watch *watch)
{
    for (size_t i = 0; i < watch->count; i++) {
        JSValueConst promise = watch->path[i].promise;
        if (JS_PromiseState(ctx, promise) != JS_PROMISE_FULFILLED)
            continue;
        if (watch->path[i].is_marked_unread && race_result_was_read(promise))
            return true;
        race_mark_result_unread(promise);
        watch->path[i].is_marked_unread = true;
    }
    return false;
}

static JSValueConst first_pending(const struct watch *watch)
{
    for (size_t i = 0; i < watch->count; i++) {
        if (is_pending(watch->path[i].promise))
            return watch->path[i].promise;
    }
    return JS_UNDEFINED;
}

static void update_lost(struct watch *watch)
{
    /* Work that goes on unwanted must not fill the heap with its results. */
    if (watch->was_born_lost || watch->waiting == WAITING_LOST_RACE)
        keep_promises(watch, is_pending);
    JSValueConst work = first_pending(watch);
    bool is_awaited_again = !JS_IsUndefined(work) && !race_may_be_lost(work);
    if (is_awaited_again)
        find_path(watch, work);
    if (is_awaited_again || was_read_after_all(watch))
        set_waiting(watch, WAITING_GOES_ON);
}

static void watch_free(struct watch *watch)
{
    for (size_t i = 0; i < watch->count; i++)
        JS_FreeValue(ctx, watch->path[i].promise);
    TAILQ_REMOVE(&watches, watch, link);
    js_free(ctx, watch);
}

void abandoned_report(enum watch_moment moment)
{
    struct watch *next = TAILQ_FIRST(&watches);
    for (struct watch *watch; (watch = next);) {
        next = TAILQ_NEXT(watch, link);
        if (watch->waiting == WAITING_GOES_ON)
            update_wanted(watch, moment);
        else
            update_lost(watch);
        watch->is_new = false;
        if (!watch->count)
            watch_free(watch);
    }
}

void abandoned_forget_all(void)
{
    struct watch *next = TAILQ_FIRST(&watches);
    for (struct watch *watch; (watch = next);) {
        next = TAILQ_NEXT(watch, link);
        watch_free(watch);
    }
}
