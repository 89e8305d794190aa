#include "worker/hints.h"

#include "base/nearest.h"
#include "base/text.h"
#include "worker/channel.h"
#include "worker/failure.h"
#include "worker/typescript/token.h"

#define CUT_MARK "…"

enum {
    MAX_LISTED_BYTES = 4096,
    MAX_PATH_BYTES = 128
};

/* What a program written for Node or a browser expects to find. */
static const char unavailable[] =
    "Atomics Blob BroadcastChannel Buffer Bun CompressionStream CustomEvent DOMParser"
    " DecompressionStream Deno Event EventSource EventTarget File FileReader FormData Headers"
    " MessageChannel ReadableStream Request Response SharedArrayBuffer Temporal TextDecoderStream"
    " TextEncoderStream TransformStream URLPattern WebAssembly WebSocket Worker WritableStream"
    " XMLHttpRequest __dirname __filename alert axios document eval exports fetch fs global"
    " importScripts localStorage location module navigator process require requestAnimationFrame"
    " self sessionStorage setImmediate window";

static const struct {
    const char *owner, *members, *instead;
} unavailable_members[] = {
    { "globalThis", unavailable, "" },
    { "Intl", "DisplayNames DurationFormat Locale",
      " Intl has Collator, DateTimeFormat, ListFormat, NumberFormat, PluralRules,"
      " RelativeTimeFormat and Segmenter." },
    { "crypto",
      "createCipheriv createDecipheriv createHash createHmac createSign createVerify"
      " generateKeyPairSync hash pbkdf2 pbkdf2Sync randomBytes randomFillSync randomInt scrypt"
      " scryptSync subtle timingSafeEqual webcrypto",
      " crypto has only randomUUID and getRandomValues." },
    { "performance",
      "clearMarks clearMeasures getEntries getEntriesByName getEntriesByType mark measure memory"
      " timerify",
      " performance has only now and timeOrigin." },
    { "console", "Console dirxml profile profileEnd timeStamp", " Use console.log." },
    { "JSON", "isRawJSON rawJSON", "" },
    { "URL", "createObjectURL revokeObjectURL", "" },
};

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

bool hints_names_host_function(struct span word)
{
    struct reader in = { buf_span(&functions) };
    for (struct span name, group; next_function(&in, &name);) {
        span_cut(&name, '.', &group);
        if (span_equal(group, word) || span_equal(name, word))
            return true;
    }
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

/* Writes `last_whole`, cut to fit. */
static size_t write_message(char *out, size_t size)
{
    buf_truncate(&last_cut, 0);
    buf_add_span(&last_cut, utf8_cut(buf_span(&last_whole), size - sizeof(CUT_MARK)));
    buf_add_str(&last_cut, last_cut.len < last_whole.len ? CUT_MARK : "");
    require_memory(!last_whole.failed && !last_cut.failed);
    memcpy(out, last_cut.data, last_cut.len + 1);
    return last_cut.len;
}

/* Of a name, or of several with dots between them. */
static bool is_path_character(char c)
{
    return (uint8_t)c >= 0x80 || is_letter(c) || is_digit(c) || (c && strchr("_$#.", c));
}

static bool starts_call(struct span text)
{
    while (text.len && is_path_character(text.data[0]))
        text = span_skip(text, 1);
    return span_starts(text, "(");
}

/* The path that the text ends with, or as much of it as follows a bracket. */
static struct span last_path(struct span text)
{
    size_t start = text.len;
    while (start && is_path_character(text.data[start - 1]))
        start--;
    struct span path = span_skip(text, start);
    while (span_starts(path, "."))
        path = span_skip(path, 1);
    return path.len > MAX_PATH_BYTES ? span_of("") : path;
}

size_t hints_explain_undefined(struct span name, char *out, size_t size)
{
    bool is_unavailable = text_among(name, unavailable);
    struct span meant = nearest_function(name);
    /* It may be a guess at a host function. */
    bool is_called = starts_call(failure_site().after);
    buf_truncate(&last_whole, 0);
    buf_printf(&last_whole, "'%.*s' is not defined", SPAN_ARGS(name));
    if (is_unavailable || meant.len || is_called) {
        buf_add_str(&last_whole, is_unavailable ? ": it is unavailable in this sandbox." : ".");
        if (meant.len)
            buf_printf(&last_whole, " Did you mean %.*s?", SPAN_ARGS(meant));
        hints_add_functions(&last_whole);
    }
    return write_message(out, size);
}

static size_t explain_member(struct span path, char *out, size_t size)
{
    struct span member = path, owner;
    span_cut(&member, '.', &owner);
    if (span_is(owner, "globalThis") && memchr(member.data, '.', member.len))
        span_cut(&member, '.', &owner);
    for (size_t i = 0; i < ARRAY_LEN(unavailable_members); i++) {
        if (!span_is(owner, unavailable_members[i].owner) ||
            !text_among(member, unavailable_members[i].members))
            continue;
        buf_truncate(&last_whole, 0);
        buf_printf(&last_whole, "%.*s is unavailable in this sandbox.%s", SPAN_ARGS(path),
                   unavailable_members[i].instead);
        hints_add_functions(&last_whole);
        return write_message(out, size);
    }
    return 0;
}

size_t hints_explain_call(char *out, size_t size)
{
    struct site site = failure_site();
    struct span path = last_path(site.before);
    size_t len = explain_member(path, out, size);
    if (len || !path.len || !span_starts(site.after, "("))
        return len;
    /* QuickJS gives the same words and the same place for both. */
    bool may_iterate =
        code_contains(site.before, "for await") || code_contains(site.before, "yield");
    buf_truncate(&last_whole, 0);
    buf_printf(&last_whole, "%.*s is not a function%s", SPAN_ARGS(path),
               may_iterate ? ", or its result is not iterable" : "");
    return write_message(out, size);
}

size_t hints_explain_read(char *out, size_t size)
{
    return explain_member(last_path(failure_site().before), out, size);
}

void hints_complete(struct buf *message)
{
    if (!span_equal(buf_span(message), buf_span(&last_cut)))
        return;
    buf_truncate(message, 0);
    buf_add_span(message, buf_span(&last_whole));
}
