/* A policy. One that parses must keep a loopback address out unless it spells one out. */
#include "fuzz/fuzz.h"
#include "policy/decide.h"
#include "policy/document.h"
#include "support/http_feed.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_document struct document document = { 0 };
    auto_policy struct policy *policy = NULL;
    struct error err = { "" };
    buf_add(&document.text, data, size);
    if (policy_parse(document_text(&document), &policy, &err) < 0) {
        must(err.message[0] && !policy);
        return 0;
    }
    auto_buf struct buf shown = { 0 };
    must(document_show(&document, &shown, &err) == 0);

    auto_with(http_reader_free) struct http_reader reader = { 0 };
    auto_with(http_request_free) struct http_request request = { 0 };
    must(http_feed(&reader, HTTP_A_REQUEST,
                   span_of("GET /a/b?k=v HTTP/1.1\r\nHost: a.test\r\nK: v\r\n\r\n"), 99, NULL) > 0);
    must(http_request_read(&request, &reader.head, &(struct error){ 0 }) == 0);
    struct destination to = { { "a.test" }, 443 };
    struct verdict verdict = decide(policy, &to, &request);
    must(verdict.allows ? !policy_allows_nothing(policy) && !(verdict.rule && verdict.rule->denies)
                        : verdict.reason != NULL);
    to.has_address = address_parse(span_of("127.0.0.1"), &to.address);
    must(!decide(policy, &to, NULL).allows || policy->private_ranges.len ||
         strstr(shown.data, "127.") || strcasestr(shown.data, "7f0"));
    return 0;
}
