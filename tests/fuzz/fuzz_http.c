/* A request or a response. How it is cut must not matter, and its path must stay in normal form. */
#include "fuzz/fuzz.h"
#include "http/target.h"
#include "support/http_feed.h"

/* With its scope's slash unescaped, it is still in normal form, and loosely the same path. */
static void check_scope(const struct http_request *request)
{
    struct span unescaped = buf_span(&request->scope_unescaped);
    struct buf again[READING_COUNT] = { 0 };
    must(path_read(unescaped, again));
    must(span_equal(buf_span(&again[READING_STRICT]), unescaped));
    must(span_equal(buf_span(&again[READING_LOOSE]), buf_span(&request->paths[READING_LOOSE])));
    for (size_t i = 0; i < READING_COUNT; i++)
        buf_free(&again[i]);
}

static void check_request(const struct http_head *head)
{
    auto_with(http_request_free) struct http_request request = { 0 };
    if (http_request_read(&request, head, &(struct error){ 0 }) < 0 || !request.has_plain_path)
        return;
    if (request.scope_unescaped.len)
        check_scope(&request);
    const struct buf *normal = &request.paths[READING_STRICT];
    struct buf again[READING_COUNT] = { 0 };
    must(!strstr(normal->data, "//") && !strstr(normal->data, "/../"));
    must(path_read(buf_span(normal), again));
    for (size_t i = 0; i < READING_COUNT; i++) {
        must(span_equal(buf_span(&again[i]), buf_span(&request.paths[i])));
        buf_free(&again[i]);
    }
}

/* Each line of the head is one field, so nothing that is passed on can hide another. */
static void check_fields(const struct http_head *head)
{
    size_t lines = 0;
    for (size_t i = 0; i < head->text.len; i++)
        lines += head->text.data[i] == '\n';
    must(lines == buf_count(&head->fields, struct http_field) + 2);
    buf_each(&head->fields, const struct http_field, field)
        must(http_is_token(field->name) && http_is_value(field->value));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span text = { (const char *)data, size };
    enum http_expectation expectation = span_starts(text, "HT") ? HTTP_A_RESPONSE : HTTP_A_REQUEST;
    auto_with(http_reader_free) struct http_reader whole = { 0 };
    auto_with(http_reader_free) struct http_reader cut = { 0 };
    auto_buf struct buf body = { 0 };
    auto_buf struct buf cut_body = { 0 };
    ssize_t len = http_feed(&whole, expectation, text, size, &body);
    must(len == http_feed(&cut, expectation, text, 1 + size % 7, &cut_body));
    if (len < 0)
        return 0;
    must(span_equal(buf_span(&body), buf_span(&cut_body)));
    must(whole.head.framing != HTTP_BY_LENGTH || body.len == whole.head.length);
    check_fields(&whole.head);
    if (expectation == HTTP_A_REQUEST)
        check_request(&whole.head);
    return 0;
}
