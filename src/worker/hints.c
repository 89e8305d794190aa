#include "worker/hints.h"

#include "base/nearest.h"
#include "base/text.h"
#include "worker/channel.h"

#define CUT_MARK "…"

enum {
    MAX_LISTED_BYTES = 4096
};

/* What a program written for Node or a browser uses to reach outside itself. */
static const char unavailable[] =
    "Buffer Bun Deno Headers Request Response WebAssembly WebSocket Worker XMLHttpRequest __dirname"
    " __filename axios document eval exports fetch fs global importScripts localStorage module"
    " navigator process require self setImmediate window";

static struct buf functions, last_whole, last_cut;

void hints_set_functions(struct span list)
{
    buf_add_span(&functions, list);
    require_memory(!functions.failed);
}

static bool next_function(struct reader *in, struct span *name)
{
    while (read_u8(in, &(uint8_t){ 0 }) && read_field(in, name))
        if (!wire_is_bare_group(*name))
            return true;
    return false;
}

void hints_add_functions(struct buf *out)
{
    struct reader in = { buf_span(&functions) };
    size_t start = out->len;
    for (struct span name; next_function(&in, &name);) {
        buf_add_str(out, out->len == start ? " The host functions are: " : ", ");
        if (out->len - start > MAX_LISTED_BYTES) {
            buf_add_str(out, CUT_MARK);
            break;
        }
        buf_add_span(out, name);
    }
    if (out->len == start)
        buf_add_str(out, " This run has no host functions.");
}

/* A group, or a function whose group was left out. */
static struct span nearest_function(struct span wrong)
{
    struct nearest nearest = { wrong };
    struct reader in = { buf_span(&functions) };
    for (struct span name, group; next_function(&in, &name);) {
        struct span member = name;
        span_cut(&member, '.', &group);
        nearest_offer(&nearest, group, group);
        nearest_offer(&nearest, member, name);
        nearest_offer(&nearest, name, name);
    }
    return nearest.best;
}

size_t hints_explain_undefined(struct span name, char *out, size_t size)
{
    bool is_unavailable = text_among(name, unavailable);
    struct span meant = nearest_function(name);
    buf_truncate(&last_whole, 0);
    buf_printf(&last_whole, "'%.*s' is not defined", SPAN_ARGS(name));
    if (is_unavailable || meant.len) {
        buf_add_str(&last_whole, is_unavailable ? ": it is unavailable in this sandbox." : ".");
        if (meant.len)
            buf_printf(&last_whole, " Did you mean %.*s?", SPAN_ARGS(meant));
        hints_add_functions(&last_whole);
    }
    buf_truncate(&last_cut, 0);
    buf_add_span(&last_cut, utf8_cut(buf_span(&last_whole), size - sizeof(CUT_MARK)));
    buf_add_str(&last_cut, last_cut.len < last_whole.len ? CUT_MARK : "");
    require_memory(!last_whole.failed && !last_cut.failed);
    memcpy(out, last_cut.data, last_cut.len + 1);
    return last_cut.len;
}

void hints_complete(struct buf *message)
{
    if (!span_equal(buf_span(message), buf_span(&last_cut)))
        return;
    buf_truncate(message, 0);
    buf_add_span(message, buf_span(&last_whole));
}
