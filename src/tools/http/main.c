/*
 * cordon-http: an HTTP tool, as a command. So it is started, limited and stopped as any other is,
 * and libcurl is loaded only for it. Its settings come in the environment, where no listing shows.
 */
#include "base/file.h"
#include "base/io.h"
#include "base/json.h"
#include "base/locate.h"
#include "tools/command.h"
#include "tools/endpoint.h"
#include "tools/post.h"

#include <errno.h>
#include <stdio.h>
#include <sysexits.h>

enum {
    HTTP_ASKS = 428,
    HTTP_BAD_GATEWAY = 502,
    HTTP_GATEWAY_TIMEOUT = 504
};

static int add_headers(const struct endpoint *endpoint, struct buf *out, struct error *err)
{
    int rc = post_add_headers(endpoint, out, err);
    if (rc < 0)
        return rc;
    buf_printf(out, "Idempotency-Key: %s\n", span_of(setting("CORDON_IDEMPOTENCY_KEY")).data);
    if (setting("CORDON_RESOLUTION")) {
        buf_add_str(out, "Cordon-Resolution: ");
        json_add_visible(out, span_of(setting("CORDON_RESOLUTION")));
    }
    return out->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

static int call(const struct endpoint *endpoint, size_t max_answer_bytes, struct error *err)
{
    auto_buf struct buf headers = { 0 };
    auto_buf struct buf arguments = { 0 };
    if ((file_read("-", SIZE_MAX - 1, &arguments, err) ?: add_headers(endpoint, &headers, err) ?: post_set_up(err)) < 0)
        return EXIT_FAILURE;
    auto_post struct post post = { endpoint->url, buf_span(&headers), buf_span(&arguments),
                                   endpoint->timeout_ms, max_answer_bytes };
    int rc = post_send(&post, err);
    if (rc < 0 && rc != -EMSGSIZE)
        return post.was_sent ? EXIT_OUTCOME_UNKNOWN : EXIT_FAILURE;
    error_format(err, 0, "it answered %ld", post.status);
    /* Those two come from a proxy, which does not know what its server did either. */
    if (post.status == HTTP_BAD_GATEWAY || post.status == HTTP_GATEWAY_TIMEOUT)
        return EXIT_OUTCOME_UNKNOWN;
    io_write(STDOUT_FILENO, buf_span(&post.answer));
    return post.status / 100 == 2 ? 0 : post.status == HTTP_ASKS ? EX_TEMPFAIL : EXIT_FAILURE;
}

int main(void)
{
    struct error err = { "cordon-http is for cordon to start" };
    uint64_t max_bytes;
    json_auto_t *settings = json_loads(span_of(setting("CORDON_HTTP")).data, 0, NULL);
    auto_with(endpoint_free) struct endpoint endpoint = { 0 };
    unsetenv("CORDON_HTTP");
    int code = settings &&
                       span_to_number(span_of(setting("CORDON_MAX_OUTPUT_BYTES")), INT32_MAX,
                                      &max_bytes) &&
                       endpoint_read(settings, &endpoint, &err) == 0
                   ? call(&endpoint, max_bytes, &err)
                   : EXIT_FAILURE;
    if (code)
        fprintf(stderr, "%s\n", err.message);
    return code;
}
