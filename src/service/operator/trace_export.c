#include "service/operator/trace_export.h"

#include "base/locate.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "cordon.h"
#include "http/head.h"
#include "http/target.h"
#include "service/context.h"
#include "service/traces.h"
#include "tools/post.h"

#define PROTOBUF_TYPE "application/x-protobuf"

enum {
    EXPORT_EVERY_MS = 1000,
    TIMEOUT_MS = 10000,
    LAST_TIMEOUT_MS = 1000,
    /* The waits between them double. */
    MAX_TRIES = 5,
    MAX_ANSWER_BYTES = 64 * 1024
};

static struct buf url, headers, resource_attributes;

/* The variable for traces, or else the one for every signal. */
static const char *exporter_setting(const char *name)
{
    char own[64], shared[64];
    snprintf(own, sizeof(own), "OTEL_EXPORTER_OTLP_TRACES_%s", name);
    snprintf(shared, sizeof(shared), "OTEL_EXPORTER_OTLP_%s", name);
    return setting(own) ?: setting(shared);
}

static int read_url(const char *given, struct error *err)
{
    buf_add_str(&url, given);
    if (!setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
        buf_add_str(&url, given[strlen(given) - 1] == '/' ? "v1/traces" : "/v1/traces");
    if (url.failed)
        return fail_memory(err);
    if (endpoint_check_url(url.data, err) < 0)
        return fail(err, ERR_INVALID, "OTEL_EXPORTER_OTLP_ENDPOINT: %s", err->message);
    return 0;
}

static void add_header(const char *name, const char *value)
{
    buf_printf(&headers, "%s: %s\n", name, value);
}

static void add_resource_attribute(const char *name, const char *value)
{
    strings_add(&resource_attributes, name);
    strings_add(&resource_attributes, value);
}

static int read_pairs(const char *variable, const char *text,
                      void (*add)(const char *name, const char *value), struct error *err)
{
    for (struct span rest = span_of(text), pair, name; rest.len;) {
        span_cut(&rest, ',', &pair);
        bool is_pair = span_cut(&pair, '=', &name) && text_trim(name).len;
        auto_free char *name_copy = span_copy(text_trim(name));
        auto_buf struct buf value = { 0 };
        percent_decode(&value, text_trim(pair), false);
        if (!name_copy || value.failed)
            return fail_memory(err);
        if (!is_pair || !http_is_value(name) || !http_is_value(buf_span(&value)))
            return fail(err, ERR_INVALID, "%s is NAME=VALUE,NAME=VALUE", variable);
        add(name_copy, buf_span(&value).data);
    }
    return 0;
}

static int read_resource(struct error *err)
{
    const char *variable = "OTEL_RESOURCE_ATTRIBUTES";
    add_resource_attribute("service.name", "cordon");
    add_resource_attribute("service.version", CORDON_VERSION);
    int rc = read_pairs(variable, setting(variable), add_resource_attribute, err);
    if (rc < 0)
        return rc;

    const char *service_name = setting("OTEL_SERVICE_NAME");
    if (service_name)
        add_resource_attribute("service.name", service_name);
    return resource_attributes.failed ? fail_memory(err) : 0;
}

static int read_settings(const char *endpoint, struct error *err)
{
    const char *protocol = exporter_setting("PROTOCOL");
    if (protocol && strcmp(protocol, "http/protobuf") != 0)
        return fail(err, ERR_INVALID, "OTEL_EXPORTER_OTLP_PROTOCOL can only be http/protobuf");

    int rc = read_url(endpoint, err);
    if (rc < 0)
        return rc;

    rc = read_pairs("OTEL_EXPORTER_OTLP_HEADERS", exporter_setting("HEADERS"), add_header, err);
    if (rc < 0)
        return rc;
    if (headers.failed)
        return fail_memory(err);
    return read_resource(err);
}

/* ERR_TRY_AGAIN for what OTLP says may be sent again. */
static int send_request(const struct buf *request, uint64_t timeout_ms, struct error *err)
{
    auto_post struct post post = { url.data,
                                   .headers = buf_span(&headers),
                                   .body = buf_span(request),
                                   .timeout_ms = timeout_ms,
                                   .max_answer_bytes = MAX_ANSWER_BYTES,
                                   .content_type = PROTOBUF_TYPE,
                                   .accept = PROTOBUF_TYPE };
    int rc = post_send(&post, err);
    if (rc < 0 && rc != ERR_TOO_LARGE)
        return ERR_TRY_AGAIN;
    if (post.status / 100 == 2)
        return 0;

    bool is_passing = post.status == 429 || (post.status >= 502 && post.status <= 504);
    return fail(err, is_passing ? ERR_TRY_AGAIN : ERR_INTERNAL, "it answered %ld", post.status);
}

static void export_ended(struct service *service, uint64_t timeout_ms)
{
    auto_buf struct buf request = { 0 };
    traces_take(buf_span(&resource_attributes), &request);
    if (!request.len)
        return;

    struct error err;
    int rc = request.failed ? fail_memory(&err) : send_request(&request, timeout_ms, &err);
    for (int tries = 1; rc == ERR_TRY_AGAIN && tries < MAX_TRIES; tries++) {
        if (!service_sleep(service, (uint64_t)EXPORT_EVERY_MS << (tries - 1)))
            break;
        rc = send_request(&request, timeout_ms, &err);
    }
    if (rc == 0)
        return;

    service->metrics.trace_exports_failed++;
    error_format(&err, 0, "the collector has not taken some spans: %s", err.message);
    log_message("warn", "traces", NULL, err.message);
}

static void *run_thread(void *service)
{
    while (service_sleep(service, EXPORT_EVERY_MS))
        export_ended(service, TIMEOUT_MS);
    return NULL;
}

int trace_export_start(struct service *service, struct error *err)
{
    const char *endpoint = exporter_setting("ENDPOINT");
    if (!endpoint || span_is_caseless(span_of(setting("OTEL_SDK_DISABLED")), "true"))
        return 0;

    int rc = read_settings(endpoint, err);
    if (rc < 0)
        return rc;

    traces_enable();
    return thread_spawn(run_thread, service) ? 0 : fail(err, -EAGAIN, "cannot start a thread");
}

void trace_export_flush(struct service *service)
{
    export_ended(service, LAST_TIMEOUT_MS);
}
