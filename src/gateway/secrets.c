#include "gateway/secrets.h"

#include "base/time.h"

enum {
    MAX_RETIRED = 32,
    /* So that a guest cannot have a failing command run without a pause. */
    RETRY_US = 1000000
};

struct value {
    struct source source; /* Its strings are the policy's. */
    struct buf text, needles;
    uint64_t expires_us, retry_us;
    bool is_asked_for;
};

static struct buf values, retired[MAX_RETIRED], needles;
static size_t retired_count;

static bool has_needle(const struct buf *list, const struct needle *wanted)
{
    buf_each(list, const struct needle, needle)
        if (span_equal(buf_span(&needle->text), buf_span(&wanted->text)) &&
            strcmp(needle->host, wanted->host) == 0)
            return true;
    return false;
}

static void gather(const struct buf *list)
{
    needles.failed |= list->failed;
    buf_each(list, const struct needle, needle)
        if (!has_needle(&needles, needle))
            buf_add(&needles, needle, sizeof(*needle));
}

/* The list borrows its texts. */
static void gather_current(void)
{
    buf_free(&needles);
    buf_each(&values, const struct value, value)
        gather(&value->needles);
}

static void gather_retired(void)
{
    for (size_t i = 0; i < MAX_RETIRED; i++)
        gather(&retired[i]);
}

/*
 * Called between gather_current() and gather_retired(), so that a secret that is still current does
 * not displace an old one.
 */
static void retire(struct value *value)
{
    struct buf *list = &value->needles;
    if (list->len && !has_needle(&needles, buf_items(list, struct needle))) {
        struct buf *slot = &retired[retired_count++ % MAX_RETIRED];
        needles_free(slot);
        *slot = *list;
    } else {
        needles_free(list);
    }
    buf_free(&value->text);
}

static struct value value_of(const struct source *source, struct span text, uint64_t resolved_us)
{
    struct value value = { *source, .expires_us = source->ttl_ms
                                                      ? resolved_us + source->ttl_ms * 1000
                                                      : NEVER };
    buf_printf(&value.text, "%s%.*s", source->prefix, SPAN_ARGS(text));
    if (source->is_secret)
        needles_add(&value.needles, source->host, source->prefix, text);
    buf_each(&value.needles, struct needle, needle)
        needle->is_tenants = source->is_tenants;
    return value;
}

bool secrets_replace(const struct policy *policy, struct span fields, uint64_t resolved_us)
{
    struct reader in = { fields };
    struct span text = span_of("");
    size_t count = buf_count(&policy->sources, struct source);
    for (size_t i = 0; i < count; i++)
        if (!read_field(&in, &text) || !http_is_value(text))
            return false;
    auto_buf struct buf old = values;
    values = (struct buf){ 0 };
    if (!buf_reserve(&values, count * sizeof(struct value)))
        abort();
    in.rest = fields;
    buf_each(&policy->sources, const struct source, source) {
        read_field(&in, &text);
        struct value value = value_of(source, text, resolved_us);
        buf_add(&values, &value, sizeof(value));
    }
    gather_current();
    buf_each(&old, struct value, value)
        retire(value);
    gather_retired();
    return true;
}

void secrets_renew(struct reader *in)
{
    uint32_t generation, index;
    uint8_t has_succeeded;
    if (!read_u32(in, &generation) || generation != gateway.generation || !read_u32(in, &index) ||
        index >= buf_count(&values, struct value) || !read_u8(in, &has_succeeded))
        return;
    struct value *value = &buf_items(&values, struct value)[index], old = *value;
    value->is_asked_for = false;
    value->retry_us = monotonic_us() + RETRY_US;
    if (!has_succeeded || !http_is_value(in->rest))
        return;
    *value = value_of(&old.source, in->rest, monotonic_us());
    gather_current();
    retire(&old);
    gather_retired();
}

int secrets_prepare(const struct rule *rule, const struct source **failed)
{
    uint64_t now_us = monotonic_us();
    int is_ready = 1;
    buf_each(&rule->injections, const struct injection, injection) {
        struct value *value = &buf_items(&values, struct value)[injection->source];
        if (now_us < value->expires_us)
            continue;
        *failed = &value->source;
        if (now_us < value->retry_us)
            return -EIO;
        is_ready = 0;
        if (value->is_asked_for)
            continue;
        value->is_asked_for = true;
        auto_buf struct buf body = { 0 };
        buf_add_u32(&body, gateway.generation);
        buf_add_u32(&body, (uint32_t)injection->source);
        report_send(REPORT_NEED, &body);
    }
    return is_ready;
}

void secrets_inject(const struct rule *rule, struct buf *head)
{
    buf_each(&rule->injections, const struct injection, injection) {
        const struct buf *text = &buf_items(&values, struct value)[injection->source].text;
        head->failed |= text->failed || needles.failed;
        http_add_field(head, span_of(injection->header), buf_span(text));
    }
}

struct mask secrets_mask(const struct host *host)
{
    return (struct mask){ &needles, host };
}
