#include "worker/rejections.h"

#include "worker/channel.h"
#include "worker/turn.h"

#include <search.h>
#include <sys/queue.h>

/* Each may cost a collection. Later rejections are judged only when the run would complete. */
enum {
    MAX_TURNS_JUDGED = 8
};

struct unhandled {
    TAILQ_ENTRY(unhandled) link;
    JSValue promise;
    bool may_be_from_guard;
    bool is_judged, is_lost;
};

static TAILQ_HEAD(entries, unhandled) entries = TAILQ_HEAD_INITIALIZER(entries); /* Oldest first. */
static void *by_promise; /* A search tree. */
static size_t lost_count;
static unsigned turns_judged;
static bool has_modules;

static int compare_promises(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)JS_VALUE_GET_PTR(((const struct unhandled *)left)->promise);
    uintptr_t b = (uintptr_t)JS_VALUE_GET_PTR(((const struct unhandled *)right)->promise);
    return (a > b) - (a < b);
}

static void add(JSValueConst promise)
{
    struct unhandled *entry = js_mallocz(ctx, sizeof(*entry));
    entry->promise = JS_DupValue(ctx, promise);
    entry->may_be_from_guard = turn.in_timer_callback && turn.may_be_guard;
    require_memory(tsearch(entry, &by_promise, compare_promises));
    TAILQ_INSERT_TAIL(&entries, entry, link);
}

static void forget(struct unhandled *entry)
{
    lost_count -= entry->is_lost;
    tdelete(entry, &by_promise, compare_promises);
    TAILQ_REMOVE(&entries, entry, link);
    JS_FreeValue(ctx, entry->promise);
    js_free(ctx, entry);
}

static bool is_unreachable(const struct unhandled *entry)
{
    return ((const JSRefCountHeader *)JS_VALUE_GET_PTR(entry->promise))->ref_count == 1;
}

/*
 * When a module throws, QuickJS rejects a promise of its own and drops it. Then it rejects the
 * module's promise for the same reason, and that one is the script's to handle.
 */
static void forget_promise_of_engine(JSValueConst reason)
{
    struct unhandled *latest = TAILQ_LAST(&entries, entries);
    if (!latest || !is_unreachable(latest))
        return;
    auto_value JSValue its_reason = JS_PromiseResult(ctx, latest->promise);
    if (JS_SameValue(ctx, its_reason, reason))
        forget(latest);
}

static void track(JSContext *context, JSValueConst promise, JSValueConst reason, JS_BOOL is_handled,
                  void *data)
{
    if (is_handled) {
        struct unhandled **found =
            tfind(&(struct unhandled){ .promise = promise }, &by_promise, compare_promises);
        if (found)
            forget(*found);
    } else if (!turn.is_leftover) {
        if (has_modules)
            forget_promise_of_engine(reason);
        add(promise);
    }
}

void rejections_install(void)
{
    JS_SetHostPromiseRejectionTracker(JS_GetRuntime(ctx), track, NULL);
}

void rejections_expect_modules(void)
{
    has_modules = true;
}

void rejections_mark_lost(void)
{
    struct unhandled *entry = TAILQ_LAST(&entries, entries);
    if (!entry || entry->is_judged || turns_judged == MAX_TURNS_JUDGED)
        return;
    turns_judged++;
    /* A replay must reach the same verdict, whenever the engine last collected cycles by itself. */
    JS_RunGC(JS_GetRuntime(ctx));
    for (; entry && !entry->is_judged; entry = TAILQ_PREV(entry, entries, link)) {
        entry->is_judged = true;
        entry->is_lost = is_unreachable(entry);
        lost_count += entry->is_lost;
    }
}

static bool take(struct unhandled *entry, struct rejection *out)
{
    if (!entry)
        return false;
    *out = (struct rejection){ JS_PromiseResult(ctx, entry->promise), entry->may_be_from_guard };
    forget(entry);
    return true;
}

bool rejections_take_oldest(struct rejection *out)
{
    return take(TAILQ_FIRST(&entries), out);
}

bool rejections_take_latest(struct rejection *out)
{
    return take(TAILQ_LAST(&entries, entries), out);
}

bool rejections_take_lost(struct rejection *out)
{
    if (lost_count == 0)
        return false;
    struct unhandled *entry = TAILQ_FIRST(&entries);
    while (!entry->is_lost)
        entry = TAILQ_NEXT(entry, link);
    return take(entry, out);
}
