/* Implements tools/post.h. It is kept apart, so that only the programs that post load libcurl. */
#include "tools/post.h"

#include "base/locate.h"
#include "base/text.h"
#include "base/time.h"
#include "cordon.h"
#include "policy/secret.h"

#include <curl/curl.h>
#include <poll.h>

enum {
    MAX_REDIRECTS = 5
};

int post_set_up(struct error *err)
{
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    return code ? fail(err, ERR_INTERNAL, "cannot set up libcurl: %s", curl_easy_strerror(code))
                : 0;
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
    return out->failed ? fail_memory(err) : 0;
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
    return is_kept && (!post->on_bytes || post->on_bytes(post)) ? count : 0;
}

// NOLINTNEXTLINE(readability-non-const-parameter): libcurl's type for the callback has no const.
static int on_connected(void *data, char *remote, char *local, int remote_port, int local_port)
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

static void url_free(CURLU **url)
{
    curl_url_cleanup(*url);
}

static bool has_same_part(CURLU *a, CURLU *b, CURLUPart part)
{
    char *left = NULL, *right = NULL;
    curl_url_get(a, part, &left, CURLU_DEFAULT_PORT);
    curl_url_get(b, part, &right, CURLU_DEFAULT_PORT);
    bool is_same = left && right && strcasecmp(left, right) == 0;
    curl_free(left);
    curl_free(right);
    return is_same;
}

char *url_resolve_in_origin(const char *base, const char *reference)
{
    auto_with(url_free) CURLU *from = curl_url();
    if (!from || curl_url_set(from, CURLUPART_URL, base, 0))
        return NULL;
    auto_with(url_free) CURLU *to = curl_url_dup(from);
    if (!to || curl_url_set(to, CURLUPART_URL, reference, CURLU_DISALLOW_USER))
        return NULL;
    if (!has_same_part(from, to, CURLUPART_SCHEME) || !has_same_part(from, to, CURLUPART_HOST) ||
        !has_same_part(from, to, CURLUPART_PORT))
        return NULL;
    char *text = NULL;
    curl_url_get(to, CURLUPART_URL, &text, 0);
    char *copy = text ? strdup(text) : NULL;
    curl_free(text);
    return copy;
}

static void describe(CURL *curl, struct post *post, struct curl_slist *headers)
{
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cordon/" CORDON_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, post->body.data);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)post->body.len);
    if (span_is(span_of(post->method), "GET"))
        curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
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

/* Where the answer says to send the same request instead, or NULL. */
static char *find_redirect(CURL *curl, const struct post *post)
{
    const char *location = NULL;
    if (post->follows_redirects && (post->status == 307 || post->status == 308))
        curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
    return location ? url_resolve_in_origin(post->url, location) : NULL;
}

/*
 * `redirect` is the URL to use in place of the post's, and then the next one. Each request has a
 * connection of its own, because libcurl would send it again if one that it had reused broke.
 */
static CURLcode send_once(struct post *post, struct curl_slist *headers, uint64_t timeout_ms,
                          char **redirect)
{
    auto_free char *url = take_pointer(redirect);
    post->was_sent = false;
    post->status = 0;
    buf_truncate(&post->answer, 0);
    CURL *curl = curl_easy_init();
    if (!curl)
        return CURLE_OUT_OF_MEMORY;
    describe(curl, post, headers);
    curl_easy_setopt(curl, CURLOPT_URL, url ?: post->url);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)timeout_ms);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &post->status);
    if (code == CURLE_OK)
        *redirect = find_redirect(curl, post);
    curl_easy_cleanup(curl);
    return code;
}

static int error_for(CURLcode code)
{
    switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
        return ERR_TIMED_OUT;
    case CURLE_ABORTED_BY_CALLBACK:
        return ERR_CALLER_GONE;
    default:
        return ERR_TRANSFER_FAILED;
    }
}

int post_send(struct post *post, struct error *err)
{
    auto_with(list_free) struct curl_slist *headers = NULL;
    struct error usual;
    error_format(&usual, 0,
                 "Content-Type: %s\nAccept: %s\nExpect:", post->content_type ?: "application/json",
                 post->accept ?: "application/json");
    if (!add_headers(&headers, span_of(usual.message)) || !add_headers(&headers, post->headers))
        return fail_memory(err);

    auto_free char *redirect = NULL;
    uint64_t deadline_us = monotonic_us() + post->timeout_ms * 1000;
    CURLcode code = send_once(post, headers, post->timeout_ms, &redirect);
    for (int count = 0; redirect && count < MAX_REDIRECTS; count++)
        code = send_once(post, headers, post->timeout_ms ? post_time_left_ms(deadline_us) : 0,
                         &redirect);

    if (post->answer.len > post->max_answer_bytes)
        return fail(err, ERR_TOO_LARGE, "its answer is too long");
    /* Its fuller messages can quote the URL, which may hold a secret. */
    return code ? fail(err, error_for(code), "%s", curl_easy_strerror(code)) : 0;
}

uint64_t post_time_left_ms(uint64_t deadline_us)
{
    uint64_t now_us = monotonic_us();
    return (MAX(deadline_us, now_us) - now_us) / 1000 + 1;
}
