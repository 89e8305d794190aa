/*
 * Neither the language nor QuickJS's interface says what waits for a promise, so this knows the
 * engine's insides. It only reads them, and races_install() checks them against known promises.
 */
#include "worker/races.h"

#include "worker/captures.h"
#include "worker/channel.h"

enum {
    MAX_STEPS = 1024,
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

struct search {
    const struct promise *promises[MAX_STEPS]; /* Those that are still to be looked at. */
    size_t count, steps;
    bool found_decided_race;
    bool includes_handwritten;
};

static const struct resolver *resolver_of(JSValueConst value)
{
    return JS_GetOpaque(value, resolver_class) ?: JS_GetOpaque(value, rejecter_class);
}

static const struct promise *promise_of(JSValueConst resolve)
{
    const struct resolver *resolver = resolver_of(resolve);
    return resolver ? JS_GetOpaque(resolver->promise, promise_class) : NULL;
}

static bool has_reactions(const struct promise *promise)
{
    return promise->on_fulfilled.next != &promise->on_fulfilled;
}

/* Each of these returns false if the value may be wanted. */

static bool follow_promise(struct search *search, const struct promise *promise)
{
    if (!promise || !has_reactions(promise) || ++search->steps > MAX_STEPS)
        return false;
    search->promises[search->count++] = promise;
    return true;
}

static bool follow_resolver(struct search *search, const struct resolver *resolver)
{
    if (!resolver->shared->is_resolved)
        return follow_promise(search, JS_GetOpaque(resolver->promise, promise_class));
    search->found_decided_race = true;
    return true;
}

/* The first resolver that the function is or has captured, or NULL. */
static const struct resolver *resolver_held_by(JSValueConst function)
{
    const struct resolver *resolver = resolver_of(function);
    for (size_t i = 0; !resolver && i < captures_count(function); i++)
        resolver = resolver_of(captures_get(function, i));
    return resolver;
}

static bool is_awaited(const struct promise *promise)
{
    if (!promise || !has_reactions(promise))
        return false;
    const struct reaction *first = (const struct reaction *)promise->on_fulfilled.next;
    return JS_GetOpaque(first->handler, await_class);
}

/* As in `work.then((value) => resolve(value))`, or `new Promise(async (resolve) => …)`. */
static const struct resolver *resolver_fed_by(const struct reaction *reaction)
{
    const struct async_function *awaiter = JS_GetOpaque(reaction->handler, await_class);
    if (!awaiter && is_awaited(promise_of(reaction->resolve_derived)))
        return NULL;
    if (!awaiter)
        return resolver_held_by(reaction->handler);
    if (has_reactions(promise_of(awaiter->resolve)))
        return NULL;
    const struct resolver *given =
        awaiter->argument_count ? resolver_of(*awaiter->arguments) : NULL;
    return given ?: resolver_held_by(awaiter->function);
}

static bool follow_reaction(struct search *search, const struct reaction *reaction)
{
    const struct resolver *fed = search->includes_handwritten ? resolver_fed_by(reaction) : NULL;
    if (fed)
        return follow_resolver(search, fed);

    const struct async_function *awaiter = JS_GetOpaque(reaction->handler, await_class);
    if (awaiter)
        return follow_promise(search, promise_of(awaiter->resolve));

    const struct promise *derived = promise_of(reaction->resolve_derived);
    const struct resolver *resolver = JS_GetOpaque(reaction->handler, resolver_class);
    const struct native_closure *closure = JS_GetOpaque(reaction->handler, closure_class);
    bool is_element = closure && closure->function == element_function;
    bool runs_script = !resolver && !is_element && !JS_IsUndefined(reaction->handler);

    /* `work.catch(log)` beside the race does not make the work wanted, but `work.then(log)` does.
     */
    if ((runs_script || !derived || has_reactions(derived)) && !follow_promise(search, derived))
        return false;
    /* A Promise.all() that has rejected is no race: the script meant all its parts to be done. */
    if (is_element)
        return follow_promise(search, promise_of(closure->values[ELEMENT_RESOLVE]));
    return !resolver || follow_resolver(search, resolver);
}

static bool is_lost(JSValueConst resolve, bool includes_handwritten)
{
    struct search search;
    search.includes_handwritten = includes_handwritten;
    search.count = search.steps = 0;
    search.found_decided_race = false;
    if (!follow_promise(&search, promise_of(resolve)))
        return false;
    while (search.count) {
        const struct list_link *head = &search.promises[--search.count]->on_fulfilled;
        for (const struct list_link *link = head->next; link != head; link = link->next) {
            if (!follow_reaction(&search, (const struct reaction *)link))
                return false;
        }
    }
    return search.found_decided_race;
}

bool race_is_lost(JSValueConst resolve)
{
    return is_lost(resolve, false);
}

bool race_may_be_lost(JSValueConst resolve)
{
    return is_lost(resolve, true);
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
    require(promise->state == JS_PROMISE_PENDING && has_reactions(promise));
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
