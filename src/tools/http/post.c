#include "tools/post.h"

#include "base/locate.h"
#include "cordon.h"

#include <curl/curl.h>
#include <errno.h>

int post_set_up(struct error *err)
{
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    return code ? fail(err, -EIO, "cannot set up libcurl: %s", curl_easy_strerror(code)) : 0;
}

static size_t on_answer(const char *bytes, size_t size, size_t count, void *data)
{
    struct post *post = data;
    buf_add(&post->answer, bytes, MIN(count, post->max_answer_bytes + 1 - post->answer.len));
    return post->answer.failed || post->answer.len > post->max_answer_bytes ? 0 : count;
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
    if (setting("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, setting("SSL_CERT_FILE"));
}

int post_send(struct post *post, struct error *err)
{
    auto_with(list_free) struct curl_slist *headers = NULL;
    CURL *curl =
        add_headers(&headers,
                    span_of("Content-Type: application/json\nAccept: application/json\nExpect:")) &&
                add_headers(&headers, post->headers)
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
    return code ? fail(err, -EIO, "%s", curl_easy_strerror(code)) : 0;
}
