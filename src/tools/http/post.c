#include "tools/post.h"

#include "base/locate.h"
#include "base/text.h"
#include "cordon.h"
#include "sandbox/secret.h"

#include <curl/curl.h>
#include <errno.h>
#include <poll.h>

int post_set_up(struct error *err)
{
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    return code ? fail(err, -EIO, "cannot set up libcurl: %s", curl_easy_strerror(code)) : 0;
}

int post_add_headers(const struct endpoint *endpoint, struct buf *out, struct error *err)
{
    buf_each(&endpoint->rule.injections, const struct injection, injection) {
        const struct source *source =
            &buf_items(&endpoint->policy->sources, struct source)[injection->source];
        buf_printf(out, "%s: %s", injection->header, source->prefix);
        int rc = secret_resolve(source, ".", out, err);
        if (rc < 0)
            return rc;
        buf_add_char(out, '\n');
    }
    if (setting("CORDON_TENANT"))
        buf_printf(out, "Cordon-Tenant: %s\n", setting("CORDON_TENANT"));
    return out->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

static size_t on_header(const char *bytes, size_t size, size_t count, void *data)
{
    struct post *post = data;
    struct span value = { bytes, count }, name;
    if (post->on_header && span_cut(&value, ':', &name))
        post->on_header(post, name, text_trim(value));
    return count;
}

static int on_progress(void *data, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    const struct post *post = data;
    return poll(&(struct pollfd){ *post->cancel_fd, POLLIN, 0 }, 1, 0) > 0;
}

static size_t on_answer(const char *bytes, size_t size, size_t count, void *data)
{
    struct post *post = data;
    buf_add(&post->answer, bytes, MIN(count, post->max_answer_bytes + 1 - post->answer.len));
    bool is_kept = !post->answer.failed && post->answer.len <= post->max_answer_bytes;
    return is_kept && (!post->on_bytes || post->on_bytes(post, count)) ? count : 0;
}

static int on_connected(void *data, const char *remote, const char *local, int remote_port,
                        int local_port)
{
    struct post *post = data;
    post->was_sent = true;
    return CURL_PREREQFUNC_OK;
}

static void list_free(struct curl_slist **list)
{
    curl_slist_free_all(*list);
}

static bool add_headers(struct curl_slist **list, struct span lines)
{
    for (struct span line; lines.len;) {
        span_cut(&lines, '\n', &line);
        auto_free char *text = span_copy(line);
        struct curl_slist *longer = text ? curl_slist_append(*list, text) : NULL;
        if (!longer)
            return false;
        *list = longer;
    }
    return true;
}

static void describe(CURL *curl, struct post *post, struct curl_slist *headers)
{
    curl_easy_setopt(curl, CURLOPT_URL, post->url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cordon/" CORDON_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, post->body.data);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)post->body.len);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)post->timeout_ms);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_answer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, post);
    curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, on_connected);
    curl_easy_setopt(curl, CURLOPT_PREREQDATA, post);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, post->method);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, post);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, post->cancel_fd ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, post);
    if (setting("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, setting("SSL_CERT_FILE"));
}

int post_send(struct post *post, struct error *err)
{
    auto_with(list_free) struct curl_slist *headers = NULL;
    struct error usual;
    error_format(&usual, 0, "Content-Type: application/json\nAccept: %s\nExpect:",
                 post->accept ?: "application/json");
    CURL *curl =
        add_headers(&headers, span_of(usual.message)) && add_headers(&headers, post->headers)
            ? curl_easy_init()
            : NULL;
    if (!curl)
        return fail(err, -ENOMEM, "out of memory");
    describe(curl, post, headers);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &post->status);
    curl_easy_cleanup(curl);
    if (post->answer.len > post->max_answer_bytes)
        return fail(err, -EMSGSIZE, "its answer is too long");
    /* Its fuller messages can quote the URL, which may hold a secret. */
    return code ? fail(err,
                       code == CURLE_OPERATION_TIMEDOUT    ? -ETIMEDOUT
                       : code == CURLE_ABORTED_BY_CALLBACK ? -ECANCELED
                                                           : -EIO,
                       "%s", curl_easy_strerror(code))
                : 0;
}
