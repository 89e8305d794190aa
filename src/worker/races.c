/*
 * Neither the language nor QuickJS's interface says what waits for a promise, so this knows the
 * engine's insides. races_install() checks them against known promises.
 */
#include "worker/races.h"

#include "worker/captures.h"
#include "worker/channel.h"

enum {
    MAX_STEPS = 1024,
    MAX_CAPTURE_DEPTH = 2,
    /* What Promise.all() and allSettled() keep with the handler that they give each promise. */
    ELEMENT_VALUE_COUNT = 5,
    ELEMENT_RESOLVE = 3,
};

struct list_link {
    const struct list_link *previous, *next;
};

/* QuickJS's JSPromiseData. */
struct promise {
    int state;
    struct list_link on_fulfilled, on_rejected; /* Of struct reaction. */
    int is_handled; /* Each then() sets it. The engine reads it only for a rejection. */
};

/* JSPromiseReactionData. */
struct reaction {
    struct list_link link;
    JSValue resolve_derived, reject_derived; /* Of what then() returned. Undefined for `await`. */
    JSValue handler;
};

/* JSPromiseFunctionData. */
struct resolver {
    JSValue promise;
    const struct {
        int reference_count;
        int is_resolved;
    } * shared;
};

/* JSAsyncFunctionState. */
struct async_function {
    int reference_count, flags;
    struct list_link link;
    JSValue self;
    int argument_count, throws, is_completed;
    JSValue resolve, reject;
    const void *calling_frame;
    JSValue function;
    const JSValue *arguments;
};

/* JSCFunctionDataRecord. */
struct native_closure {
    JSCFunctionData *function;
    uint8_t length, value_count;
    uint16_t magic;
    JSValue values[];
};

static JSClassID promise_class, resolver_class, rejecter_class, await_class, closure_class;
static JSCFunctionData *element_function;

struct race_search {
    JSValueConst promises[MAX_STEPS]; /* Those that are still to be looked at. */
    size_t count, steps;
    bool includes_handwritten;
    bool found_decided_race, found_resolver;
};

static const struct resolver *resolver_of(JSValueConst value)
{
    return JS_GetOpaque(value, resolver_class) ?: JS_GetOpaque(value, rejecter_class);
}

JSValueConst race_promise_of(JSValueConst resolve)
{
    const struct resolver *resolver = resolver_of(resolve);
    return resolver ? resolver->promise : JS_UNDEFINED;
}

static const struct promise *promise_of(JSValueConst resolve)
{
    return JS_GetOpaque(race_promise_of(resolve), promise_class);
}

/* NULL if nothing waits for it, or if it is no promise. */
static const struct reaction *first_reaction(JSValueConst value)
{
    const struct promise *promise = JS_GetOpaque(value, promise_class);
    if (!promise || promise->on_fulfilled.next == &promise->on_fulfilled)
        return NULL;
    return (const struct reaction *)promise->on_fulfilled.next;
}

/* The first resolver that the function is or has captured, or that one of its helpers has. */
static const struct resolver *resolver_held_by(JSValueConst function, unsigned depth)
{
    const struct resolver *resolver = resolver_of(function);
    for (size_t i = 0; depth && !resolver && i < captures_count(function); i++)
        resolver = resolver_held_by(captures_get(function, i), depth - 1);
    return resolver;
}

static bool is_awaited(JSValueConst promise)
{
    const struct reaction *first = first_reaction(promise);
    return first && JS_GetOpaque(first->handler, await_class);
}

/* As in `work.then((value) => resolve(value))`, or `new Promise(async (resolve) => …)`. */
static const struct resolver *resolver_fed_by(const struct reaction *reaction)
{
    const struct async_function *awaiter = JS_GetOpaque(reaction->handler, await_class);
    if (!awaiter && is_awaited(race_promise_of(reaction->resolve_derived)))
        return NULL;
    if (!awaiter)
        return resolver_held_by(reaction->handler, MAX_CAPTURE_DEPTH);
    if (first_reaction(race_promise_of(awaiter->resolve)))
        return NULL;
    if (awaiter->argument_count && resolver_of(*awaiter->arguments))
        return resolver_of(*awaiter->arguments);
    return resolver_held_by(awaiter->function, 1);
}

/* Each of these returns false if the value may be wanted. */

static bool follow_promise(struct race_search *search, JSValueConst promise)
{
    if (!first_reaction(promise) || ++search->steps > MAX_STEPS)
        return false;
    search->promises[search->count++] = promise;
    return true;
}

static bool follow_resolver(struct race_search *search, const struct resolver *resolver)
{
    search->found_resolver = true;
    if (!resolver->shared->is_resolved)
        return follow_promise(search, resolver->promise);
    search->found_decided_race = true;
    return true;
}

static bool follow_reaction(struct race_search *search, const struct reaction *reaction)
{
    const struct resolver *fed = search->includes_handwritten ? resolver_fed_by(reaction) : NULL;
    if (fed)
        return follow_resolver(search, fed);

    const struct async_function *awaiter = JS_GetOpaque(reaction->handler, await_class);
    if (awaiter)
        return follow_promise(search, race_promise_of(awaiter->resolve));

    JSValueConst derived = race_promise_of(reaction->resolve_derived);
    const struct resolver *resolver = JS_GetOpaque(reaction->handler, resolver_class);
    const struct native_closure *closure = JS_GetOpaque(reaction->handler, closure_class);
    bool is_element = closure && closure->function == element_function;
    bool runs_script = !resolver && !is_element && !JS_IsUndefined(reaction->handler);

    /*
     * `work.catch(log)` beside the race does not make the work wanted. `work.then(log)` does, but
     * the script has stopped waiting all the same.
     */
    bool is_use = runs_script && !search->includes_handwritten;
    bool leads_on = JS_IsUndefined(derived) || first_reaction(derived);
    if ((is_use || leads_on) && !follow_promise(search, derived))
        return false;
    /* A Promise.all() that has rejected is no race: the script meant all its parts to be done. */
    if (is_element)
        return follow_promise(search, race_promise_of(closure->values[ELEMENT_RESOLVE]));
    return !resolver || follow_resolver(search, resolver);
}

static bool follow_reactions(struct race_search *search, JSValueConst value)
{
    const struct promise *promise = JS_GetOpaque(value, promise_class);
    const struct list_link *head = &promise->on_fulfilled;
    bool is_unwanted = true;
    for (const struct list_link *link = head->next; link != head; link = link->next)
        is_unwanted &= follow_reaction(search, (const struct reaction *)link);
    return is_unwanted;
}

static bool begin_search(struct race_search *search, JSValueConst promise,
                         bool includes_handwritten)
{
    search->count = search->steps = 0;
    search->includes_handwritten = includes_handwritten;
    search->found_decided_race = false;
    return follow_promise(search, promise);
}

static bool is_lost(JSValueConst promise, bool includes_handwritten)
{
    struct race_search search;
    if (!begin_search(&search, promise, includes_handwritten))
        return false;
    while (search.count) {
        if (!follow_reactions(&search, search.promises[--search.count]))
            return false;
    }
    return search.found_decided_race;
}

bool race_is_lost(JSValueConst resolve)
{
    return is_lost(race_promise_of(resolve), false);
}

bool race_may_be_lost(JSValueConst promise)
{
    return is_lost(promise, true);
}

size_t race_find_members(JSValueConst start, JSValueConst found[RACE_MAX_CONTESTANTS])
{
    struct race_search search;
    size_t count = 0;
    found[count++] = start;
    if (begin_search(&search, start, true))
        follow_reactions(&search, search.promises[--search.count]);
    while (search.count && count < RACE_MAX_CONTESTANTS) {
        JSValueConst promise = search.promises[--search.count];
        search.found_resolver = false;
        follow_reactions(&search, promise);
        if (search.found_resolver)
            found[count++] = promise;
    }
    return count;
}

void race_mark_result_unread(JSValueConst value)
{
    struct promise *promise = JS_GetOpaque(value, promise_class);
    promise->is_handled = false;
}

bool race_result_was_read(JSValueConst value)
{
    const struct promise *promise = JS_GetOpaque(value, promise_class);
    return promise->is_handled;
}

static bool is_settled(JSValueConst resolve)
{
    return promise_of(resolve)->state != JS_PROMISE_PENDING;
}

static bool is_of_no_use(JSValueConst resolve)
{
    return is_settled(resolve) || race_is_lost(resolve);
}

/* Whether it has captured any resolver, and the test holds for each. */
static bool holds_for_resolvers(JSValueConst callback, bool (*test)(JSValueConst resolve))
{
    bool found = false;
    for (size_t i = 0; i < captures_count(callback); i++) {
        JSValueConst captured = captures_get(callback, i);
        if (!resolver_of(captured))
            continue;
        if (!test(captured))
            return false;
        found = true;
    }
    return found;
}

bool race_has_left_behind(JSValueConst callback)
{
    if (resolver_of(callback))
        return is_of_no_use(callback);
    return holds_for_resolvers(callback, is_of_no_use);
}

bool race_is_settled_for(JSValueConst callback)
{
    return holds_for_resolvers(callback, is_settled);
}

/* Calls the function in `source` with a promise, and returns the handler that it adds to it. */
static JSValueConst sample_handler(const char *source, JSValueConst waited_for, JSValue *waiter)
{
    auto_value JSValue wait_for = engine_evaluate(source);
    *waiter = JS_Call(ctx, wait_for, JS_UNDEFINED, 1, &waited_for);
    const struct promise *promise = JS_GetOpaque(waited_for, promise_class);
    require(promise->state == JS_PROMISE_PENDING && first_reaction(waited_for) &&
            promise->is_handled);
    return ((const struct reaction *)promise->on_fulfilled.previous)->handler;
}

void races_install(void)
{
    JSValue resolvers[2];
    auto_value JSValue promise = JS_NewPromiseCapability(ctx, resolvers);
    promise_class = JS_GetClassID(promise);
    resolver_class = JS_GetClassID(resolvers[0]);
    rejecter_class = JS_GetClassID(resolvers[1]);
    require(promise_of(resolvers[0]) == JS_GetOpaque(promise, promise_class));
    require(!race_result_was_read(promise));

    auto_value JSValue awaited = JS_UNDEFINED;
    const struct async_function *awaiter = JS_GetAnyOpaque(
        sample_handler("async (promise) => await promise", promise, &awaited), &await_class);
    require(promise_of(awaiter->resolve) == JS_GetOpaque(awaited, promise_class));
    require(JS_IsFunction(ctx, awaiter->function) &&
            JS_StrictEq(ctx, *awaiter->arguments, promise));

    auto_value JSValue all = JS_UNDEFINED;
    const struct native_closure *element = JS_GetAnyOpaque(
        sample_handler("(promise) => Promise.all([promise])", promise, &all), &closure_class);
    require(element->value_count == ELEMENT_VALUE_COUNT &&
            promise_of(element->values[ELEMENT_RESOLVE]) == JS_GetOpaque(all, promise_class));
    element_function = element->function;

    release_value(&resolvers[0]);
    release_value(&resolvers[1]);
}
