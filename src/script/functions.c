#include "script/functions.h"

#include "base/reader.h"
#include "base/text.h"
#include "protocol/worker.h"
#include "script/api.h"

#include <errno.h>

enum {
    KNOWN_FLAGS = CORDON_SYNC | CORDON_IDEMPOTENT | CORDON_APPROVAL
};

/* What the language and the console need. Other globals, such as setTimeout, can be replaced. */
static const char reserved_globals[] =
    "AggregateError Array ArrayBuffer Atomics BigInt BigInt64Array BigUint64Array Boolean DataView"
    " Date Error EvalError FinalizationRegistry Float16Array Float32Array Float64Array Function"
    " Infinity Int16Array Int32Array Int8Array InternalError Intl Iterator JSON Map Math NaN Number"
    " Object Promise Proxy RangeError ReferenceError Reflect RegExp Set SharedArrayBuffer String"
    " Symbol SyntaxError TypeError URIError Uint16Array Uint32Array Uint8Array Uint8ClampedArray"
    " WeakMap WeakRef WeakSet __cordon console crypto decodeURI decodeURIComponent encodeURI"
    " encodeURIComponent escape eval globalThis isFinite isNaN parseFloat parseInt performance"
    " undefined unescape";

/* JavaScript itself calls or follows these on any object. */
static const char reserved_members[] = "__proto__ constructor prototype then";

static bool is_identifier(struct span word)
{
    for (size_t i = 0; i < word.len; i++) {
        char c = word.data[i];
        if (!((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
              (i && c >= '0' && c <= '9')))
            return false;
    }
    return word.len > 0;
}

static struct span group_of(struct span name)
{
    struct span group;
    span_cut(&name, '.', &group);
    return group;
}

static int check_one(const struct cordon_function *function, struct error *err)
{
    struct span name = span_of(function->name), group = group_of(name);
    struct span member = group.len < name.len ? span_skip(name, group.len + 1) : name;
    if (name.len > WIRE_MAX_NAME_BYTES || !is_identifier(group) ||
        (member.len && !is_identifier(member)))
        return fail(err, -EINVAL,
                    "host function \"%.100s\" must be named like \"name\" or \"group.name\", "
                    "in letters, digits, _ and $",
                    name.data);
    if (text_among(group, reserved_globals) || text_among(group, reserved_members))
        return fail(err, -EINVAL, "Reserved host function namespace: %.*s belongs to JavaScript",
                    SPAN_ARGS(group));
    if (text_among(member, reserved_members))
        return fail(err, -EINVAL, "Invalid host function name: %s has a meaning in JavaScript",
                    name.data);
    if (function->flags & ~(unsigned)KNOWN_FLAGS || !is_unset(function->reserved))
        return fail(err, -EINVAL, "host function \"%s\" has an unknown flag", name.data);
    if (function->flags & CORDON_SYNC && function->flags & CORDON_APPROVAL)
        return fail(err, -EINVAL,
                    "host function \"%s\" is synchronous, so it cannot wait for "
                    "approval",
                    name.data);
    return 0;
}

static int compare_names(const void *left, const void *right)
{
    struct span a = ((const struct function *)left)->name;
    struct span b = ((const struct function *)right)->name;
    int order = memcmp(a.data, b.data, MIN(a.len, b.len));
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static struct function *search(const struct functions *functions, struct span name)
{
    if (!functions->count)
        return NULL;
    return bsearch(&(struct function){ .name = name }, functions->items, functions->count,
                   sizeof(struct function), compare_names);
}

int functions_copy(struct functions *out, const struct cordon_function *given, size_t count,
                   struct error *err)
{
    if (count == 0)
        return 0;
    size_t list_bytes = 0;
    if (!(out->items = calloc(count, sizeof(*out->items))))
        return fail_memory(err);
    for (; out->count < count; out->count++, given++) {
        int rc = check_one(given, err);
        if (rc < 0)
            return rc;
        out->items[out->count] = (struct function){ span_of(given->name), given->flags,
                                                    given->handler, given->data, given->check };
        list_bytes += 1 + sizeof(uint32_t) + strlen(given->name);
    }
    qsort(out->items, count, sizeof(*out->items), compare_names);

    /* Reserved whole, so that the names do not move. */
    if (!buf_reserve(&out->list, list_bytes))
        return fail_memory(err);
    for (struct function *item = out->items; item < out->items + count; item++) {
        struct span group = group_of(item->name);
        if (item > out->items && span_equal(item->name, item[-1].name))
            return fail(err, -EINVAL, "host function \"%s\" is given twice", item->name.data);
        if (group.len < item->name.len && search(out, group))
            return fail(err, -EINVAL, "\"%.*s\" is both a host function and a group of them",
                        SPAN_ARGS(group));
        buf_add_u8(&out->list, (uint8_t)item->flags);
        buf_add_field(&out->list, item->name);
        item->name.data = out->list.data + out->list.len - item->name.len;
    }
    return 0;
}

void functions_free(struct functions *functions)
{
    free(functions->items);
    buf_free(&functions->list);
}

int functions_grant(struct functions *functions, struct span list, struct error *err)
{
    for (struct reader in = { list }; !reader_done(&in);) {
        uint8_t flags;
        struct span name;
        if (!read_u8(&in, &flags) || !read_field(&in, &name))
            return fail(err, -EINVAL, "its list of host functions is damaged");
        if (wire_is_bare_group(name))
            continue;
        struct function *function = search(functions, name);
        if (!function || (flags ^ function->flags) & CORDON_SYNC)
            continue;
        /* A resume can make a function stricter, and never looser. */
        function->flags |= flags & CORDON_APPROVAL;
        function->flags &= flags | ~(unsigned)CORDON_IDEMPOTENT;
        function->granted = true;
    }
    return 0;
}

void functions_require_approval(struct functions *functions, struct span name)
{
    struct function *function = search(functions, name);
    if (function)
        function->flags |= CORDON_APPROVAL;
}

const struct function *functions_find(const struct functions *functions, struct span name)
{
    const struct function *function = search(functions, name);
    return function && function->granted ? function : NULL;
}

int cordon_functions_check(const struct cordon_function *functions, size_t count,
                           struct cordon_error *error)
{
    struct error err;
    auto_with(functions_free) struct functions copy = { 0 };
    return api_return(functions_copy(&copy, functions, count, &err), &err, error);
}
