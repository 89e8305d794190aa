/* What needs no key: the health check, the metrics, the API's description and the page. */
#include "api/metrics.h"
#include "api/native/native.h"

/* The build puts these files here, each followed by a NUL. */
extern const char embedded_page[], embedded_script[], embedded_style[], embedded_icon[],
    embedded_openapi[];

/* Nothing but its own two files and this API, and no way to make markup from a string. */
static const char page_headers[] =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors "
    "'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "Cross-Origin-Opener-Policy: same-origin\r\nReferrer-Policy: no-referrer\r\n"
    "X-Frame-Options: DENY\r\n";

int get_page(struct request *r)
{
    buf_add_str(&r->headers, page_headers);
    return reply(r, 200, "text/html; charset=utf-8", span_of(embedded_page));
}

int get_asset(struct request *r)
{
    static const struct {
        const char *name, *type, *text;
    } assets[] = {
        { "page.js", "text/javascript; charset=utf-8", embedded_script },
        { "page.css", "text/css; charset=utf-8", embedded_style },
        { "icon.svg", "image/svg+xml", embedded_icon },
    };
    for (size_t i = 0; i < ARRAY_LEN(assets); i++)
        if (strcmp(r->parameters[0], assets[i].name) == 0)
            return reply(r, 200, assets[i].type, span_of(assets[i].text));
    return fail(&r->err, ERR_NOT_FOUND, "there is no such asset");
}

int get_openapi(struct request *r)
{
    return reply(r, 200, JSON_TYPE, span_of(embedded_openapi));
}

int get_health(struct request *r)
{
    if (service_is_shutting_down(r->service))
        return fail(&r->err, ERR_SHUTTING_DOWN, "the server is stopping");

    int rc = service_check_health(r->service, &r->err);
    if (rc < 0)
        return rc;
    return reply(r, 200, JSON_TYPE, span_of("{\"status\":\"ok\"}\n"));
}

int get_metrics(struct request *r)
{
    auto_buf struct buf text = { 0 };
    int rc = metrics_write(r->service, &text, &r->err);
    if (rc < 0)
        return rc;
    return reply(r, 200, METRICS_TYPE, buf_span(&text));
}
