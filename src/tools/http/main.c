/*
 * cordon-http: an HTTP tool, as a command. So it is started, limited and stopped as any other is,
 * and libcurl is loaded only for it. Its settings come in the environment, which a list of
 * processes does not show.
 */
#include "base/file.h"
#include "base/io.h"
#include "base/json.h"
#include "base/locate.h"
#include "base/value_check.h"
#include "tools/command_ending.h"
#include "tools/endpoint.h"
#include "tools/post.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sysexits.h>

/* What a status says of the call. The first row that fits counts, and with none it is unknown. */
static const struct {
    long first, last;
    int exit_status;
} meanings[] = {
    { 200, 299, EXIT_SUCCESS },
    { 428, 428, EX_TEMPFAIL },
    /* A proxy has given up waiting. */
    { 408, 408, HTTP_EXIT_OUTCOME_UNKNOWN },
    { 460, 460, HTTP_EXIT_OUTCOME_UNKNOWN },
    { 499, 499, HTTP_EXIT_OUTCOME_UNKNOWN },
    /* Refused before any handler ran, which says nothing of an earlier try with the same key. */
    { 307, 308, HTTP_EXIT_NEVER_STARTED },
    { 401, 401, HTTP_EXIT_NEVER_STARTED },
    { 403, 403, HTTP_EXIT_NEVER_STARTED },
    { 407, 407, HTTP_EXIT_NEVER_STARTED },
    { 409, 409, HTTP_EXIT_NEVER_STARTED },
    { 425, 425, HTTP_EXIT_NEVER_STARTED },
    { 429, 429, HTTP_EXIT_NEVER_STARTED },
    { 400, 498, HTTP_EXIT_FAILED },
};

/* Any other 500 is from a proxy, or from a handler that crashed at some point of its work. */
static bool is_own_error(const struct post *post)
{
    json_auto_t *body =
        json_loadb(buf_span(&post->answer).data, post->answer.len, JSON_DECODE_INT_AS_REAL, NULL);
    const json_t *message = json_object_get(json_object_get(body, "error"), "message");
    return post->status == 500 && json_is_string(message);
}

static int exit_status_for(const struct post *post)
{
    for (size_t i = 0; i < ARRAY_LEN(meanings); i++)
        if (post->status >= meanings[i].first && post->status <= meanings[i].last)
            return meanings[i].exit_status;
    return is_own_error(post) ? HTTP_EXIT_FAILED : HTTP_EXIT_OUTCOME_UNKNOWN;
}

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
    return out->failed ? fail_memory(err) : 0;
}

static int call(const struct endpoint *endpoint, size_t max_answer_bytes, struct error *err)
{
    auto_buf struct buf headers = { 0 };
    auto_buf struct buf arguments = { 0 };
    if (file_read("-", SIZE_MAX - 1, &arguments, err) < 0 ||
        add_headers(endpoint, &headers, err) < 0 || post_set_up(err) < 0)
        return HTTP_EXIT_NEVER_STARTED;
    auto_post struct post post = { endpoint->url, buf_span(&headers), buf_span(&arguments),
                                   endpoint->timeout_ms, max_answer_bytes };
    int rc = post_send(&post, err);
    if (rc < 0 && rc != ERR_TOO_LARGE)
        return post.was_sent ? HTTP_EXIT_OUTCOME_UNKNOWN : HTTP_EXIT_NEVER_STARTED;

    error_format(err, 0, "it answered %ld%s", post.status,
                 post.status / 100 == 3 ? ", and no redirect is followed" : "");
    /* Only a result may be too long: a long error page is still an error. */
    struct span answer = buf_span(&post.answer);
    if (post.status / 100 != 2)
        answer.len = MIN(answer.len, max_answer_bytes);
    io_write(STDOUT_FILENO, answer);
    return exit_status_for(&post);
}

static int run(struct error *err)
{
    uint64_t max_bytes;
    struct span settings = span_of(setting("CORDON_HTTP"));
    if (value_check_plain(settings, MAX_SETTINGS_DEPTH, err) < 0 ||
        !span_to_number(span_of(setting("CORDON_MAX_OUTPUT_BYTES")), INT32_MAX, &max_bytes)) {
        error_format(err, 0, "cordon-http is for cordon to start");
        return HTTP_EXIT_NEVER_STARTED;
    }

    auto_with(endpoint_free) struct endpoint endpoint = { 0 };
    if (endpoint_read(settings, &endpoint, err) < 0)
        return HTTP_EXIT_NEVER_STARTED;
    unsetenv("CORDON_HTTP");
    return call(&endpoint, max_bytes, err);
}

int main(void)
{
    prctl(PR_SET_NAME, "cordon-http");
    struct error err = { "" };
    int code = run(&err);
    if (code)
        fprintf(stderr, "%s\n", err.message);
    return code;
}
