/* What needs no key: the health check, the API's description and the page. */
#include "server/reply.h"
#include "server/routes.h"

#include <errno.h>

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

int service_page(struct request *r)
{
    buf_add_str(&r->headers, page_headers);
    return reply(r, 200, "text/html; charset=utf-8", span_of(embedded_page));
}

int service_asset(struct request *r)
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
    return refuse(r, 404, "not_found", "there is no such asset");
}

int service_openapi(struct request *r)
{
    return reply(r, 200, JSON_TYPE, span_of(embedded_openapi));
}

int service_health(struct request *r)
{
    struct tenant nobody;
    int rc = request_wake(r) ?: tenants_find(r->places->store, "", &nobody, &r->err);
    if (server.is_stopping)
        return refuse(r, 503, "stopping", "the server is stopping");
    return rc != -ENOENT ? rc : reply(r, 200, JSON_TYPE, span_of("{\"status\":\"ok\"}\n"));
}
