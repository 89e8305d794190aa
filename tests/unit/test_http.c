#include "support/check.h"

#include "gateway/sniff.h"
#include "http/target.h"
#include "support/http_feed.h"

#include <errno.h>

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"

/* Whole and a byte at a time. `expected` is the body, or NULL for a refusal with `code`. */
static void assert_reading(enum http_expectation expectation, const char *text, int code,
                           const char *expected)
{
    for (size_t step = 1; step <= 1 << 20; step <<= 20) {
        auto_with(http_reader_free) struct http_reader reader = { 0 };
        auto_buf struct buf body = { 0 };
        ssize_t rc = http_feed(&reader, expectation, span_of(text), step, &body);
        size_t len = strlen(text) - (strstr(text, "NEXT") ? 4 : 0);
        if (expected ? rc != (ssize_t)len || !span_is(buf_span(&body), expected) : rc != code)
            fail_msg("%zd in steps of %zu for: %.300s\n", rc, step, text);
        assert_int_equal(reader.parser.lenient_flags, 0);
    }
}

static void a_message_ends_where_its_framing_says(void **state)
{
    assert_reading(HTTP_A_REQUEST, "\r\n" POST "Empty:\r\nText: \té \r\n\r\nNEXT", 0, "");
    assert_reading(HTTP_A_REQUEST, "LIST /?q=é HTTP/1.1\r\nHost: a\r\n\r\nNEXT", 0, "");
    assert_reading(HTTP_A_REQUEST, POST "content-length: 2\r\n\r\nabNEXT", 0, "ab");
    assert_reading(HTTP_A_REQUEST, CHUNKED "1;x=y\r\na\r\n01\r\nb\r\n0\r\nLate: 1\r\n\r\nNEXT", 0,
                   "ab");
    assert_reading(HTTP_A_REQUEST,
                   POST "Connection: upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nabNEXT", 0,
                   "ab");
    assert_reading(HTTP_A_RESPONSE, OK "\r\nto the end", 0, "to the end");
    assert_reading(HTTP_A_RESPONSE, "HTTP/1.1 304\r\nContent-Length: 4\r\n\r\nNEXT", 0, "");
    assert_reading(HTTP_A_BARE_RESPONSE, OK "Transfer-Encoding: chunked\r\n\r\nNEXT", 0, "");
    assert_reading(HTTP_A_RESPONSE, OK "Content-Length: 3\r\n\r\nab", -EPIPE, NULL);
    assert_reading(HTTP_A_REQUEST, CHUNKED "1\r\na\r\n", -EPIPE, NULL);
}

static void an_ambiguous_request_is_refused(void **state)
{
    static const char *const cases[] = {
        POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
        POST "Content-Length: 1, 1\r\n\r\na",
        POST "Content-Length: +1\r\n\r\na",
        POST "Content-Length: 0x1\r\n\r\na",
        POST "Content-Length:\r\n\r\n",
        POST "Content-Length: 18446744073709551617\r\n\r\na",
        POST "Content-Length : 1\r\n\r\na",
        POST "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding: identity\r\n\r\n",
        POST "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding: \vchunked\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.0\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        POST "host: a\r\n\r\n",
        POST "A: b\nHost: c\r\n\r\n",
        POST "A: b\rHost: c\r\n\r\n",
        POST ": b\r\n\r\n",
        POST "A b: c\r\n\r\n",
        POST "A\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "GET /\r\nHost: a\r\n\r\n",
        "GET  / HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /\ta HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /\r\nA: HTTP/1.1\r\nHost: a\r\n\r\n",
        "G:T / HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET / HTTP/1.2\r\nHost: a\r\n\r\n",
        "GET / HTTP/2.0\r\nHost: a\r\n\r\n",
        "OPTIONS / RTSP/1.0\r\nHost: a\r\n\r\n",
        CHUNKED "1\na\r\n0\r\n\r\n",
        CHUNKED "1\r\na\n0\r\n\r\n",
        CHUNKED "1\r\naXX0\r\n\r\n",
        CHUNKED "1;a\nb\r\na\r\n0\r\n\r\n",
        CHUNKED "1 \r\na\r\n0\r\n\r\n",
        CHUNKED "1\ra\r\n0\r\n\r\n",
        CHUNKED "1\r\na0\r\n\r\n",
        CHUNKED "0\r\nLate: 1\n\r\n",
        CHUNKED "0\r\nLate: \1\r\n\r\n",
        CHUNKED "-1\r\na\r\n0\r\n\r\n",
        CHUNKED "0x1\r\na\r\n0\r\n\r\n",
        CHUNKED "10000000000000001\r\na\r\n0\r\n\r\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_reading(HTTP_A_REQUEST, cases[i], -EBADMSG, NULL);
}

static void a_head_has_limits(void **state)
{
    for (int extra = 0; extra < 2; extra++) {
        auto_buf struct buf wide = { 0 };
        auto_buf struct buf tall = { 0 };
        buf_printf(&wide, OK "A: %0*d\r\n\r\n", HTTP_MAX_HEAD_BYTES - 24 + extra, 0);
        buf_add_str(&tall, OK);
        for (int i = 0; i < HTTP_MAX_FIELDS + extra; i++)
            buf_add_str(&tall, "A: b\r\n");
        buf_add_str(&tall, "\r\n");
        assert_reading(HTTP_A_RESPONSE, wide.data, -EMSGSIZE, extra ? NULL : "");
        assert_reading(HTTP_A_RESPONSE, tall.data, -EMSGSIZE, extra ? NULL : "");
    }
}

static void so_has_a_query(void **state)
{
    for (size_t extra = 0; extra < 2; extra++) {
        char target[HTTP_MAX_PARAMETERS + 4] = "/?";
        memset(target + 2, '&', HTTP_MAX_PARAMETERS + extra);
        struct http_head head = { .method = span_of("GET"), .target = span_of(target) };
        auto_with(http_request_free) struct http_request request;
        assert_int_equal(http_request_read(&request, &head, &(struct error){ 0 }),
                         extra ? -EBADMSG : 0);
    }
}

static void a_path_has_two_readings(void **state)
{
    static const char *const cases[][3] = {
        { "/", "/", "/" },
        { "/a/b/c/./../../g", "/a/g", "/a/g" },
        { "/../a//b/..", "/a/", "/a/" },
        { "/%7e%41/%2E%2e/%c3%a9", "/%C3%A9", "/é" },
        { "/a%2fb\\c;v=1/...", "/a%2Fb%5Cc;v=1/...", "/a/b/c/..." },
        { "/%2561", "/%2561", "/a" },
        { "/a%" },
        { "/a%2" },
        { "/a%00" },
        { "/a%250a" },
        { "/a/..%5cb" },
        { "/..;/a" },
        { "a" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct buf readings[READING_COUNT] = { 0 };
        assert_int_equal(path_read(span_of(cases[i][0]), readings), cases[i][1] != NULL);
        for (size_t j = 0; j < READING_COUNT; j++) {
            if (cases[i][1])
                assert_string_equal(readings[j].data, cases[i][1 + j]);
            buf_free(&readings[j]);
        }
    }
}

static void whatever_a_server_might_take_for_a_request_is_read_as_one(void **state)
{
    static const struct {
        const char *first;
        enum protocol protocol;
    } cases[] = {
        { "", PROTOCOL_UNDECIDED },
        { "GET / HTTP/1.1\r", PROTOCOL_UNDECIDED },
        { "GET / HTTP/1.1\r\n", PROTOCOL_HTTP },
        { "\r\n get\t/ http/1.1\n", PROTOCOL_HTTP },
        { "SSH-2.0-a / HTTP/1.1\r\n", PROTOCOL_HTTP },
        { "SSH-2.0-OpenSSH_9.2\r\n", PROTOCOL_SSH },
        { "\x16\x03", PROTOCOL_TLS },
        { "*1\r\n$4\r\nPING\r\n", PROTOCOL_OTHER },
        { "GET /a b HTTP/1.1\r\n", PROTOCOL_HTTP },
        { "GET / HTTP/1.1 b\r\n", PROTOCOL_HTTP },
        { "get docs/http/intro\r\n", PROTOCOL_OTHER },
        { "10.0.0.1 - - \"GET / HTTP/1.1\" 200\n", PROTOCOL_OTHER },
        { "EHLO a.test\r\n", PROTOCOL_OTHER },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_int_equal(sniff(span_of(cases[i].first)), cases[i].protocol);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_ends_where_its_framing_says),
        cmocka_unit_test(an_ambiguous_request_is_refused),
        cmocka_unit_test(a_head_has_limits),
        cmocka_unit_test(so_has_a_query),
        cmocka_unit_test(a_path_has_two_readings),
        cmocka_unit_test(whatever_a_server_might_take_for_a_request_is_read_as_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
