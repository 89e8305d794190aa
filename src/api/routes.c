/* Finding a request's route. Whatever the APIs' tables leave out is refused. */
#include "api/api.h"
#include "base/text.h"

static void print_route(const struct route *route)
{
    printf("%s %s", route->method, route->path);
    for (enum role role = ROLE_AGENT; role_name(role); role <<= 1)
        if ((unsigned)route->permission & (unsigned)role)
            printf(" %s", role_name(role));
    puts(route->permission == ANYONE ? " anyone" : "");
}

void routes_print(void)
{
    for (const struct api *const *api = apis; *api; api++)
        for (const struct route *route = (*api)->routes; route->method; route++)
            print_route(route);
}

static bool read_parameter(struct span segment, char out[PARAMETER_SIZE])
{
    auto_buf struct buf text = { 0 };
    percent_decode(&text, segment, false);
    if (!text.len || text.len >= PARAMETER_SIZE || !text_is_plain(buf_span(&text)))
        return false;
    memcpy(out, text.data, text.len + 1);
    return true;
}

static bool path_matches(struct request *r, const char *pattern)
{
    struct span wanted = span_of(pattern), given = r->view.path, part, segment;
    size_t count = 0;
    for (bool has_more = true; has_more;) {
        has_more = span_cut(&wanted, '/', &part);
        if (span_cut(&given, '/', &segment) != has_more)
            return false;

        bool is_parameter = span_starts(part, "{");
        if (is_parameter && !read_parameter(segment, r->parameters[count++]))
            return false;
        if (!is_parameter && !span_equal(part, segment))
            return false;
    }
    return true;
}

bool route_is_under(const struct request *r, const char *path)
{
    struct span given = r->view.path;
    size_t len = strlen(path);
    return span_starts(given, path) && (given.len == len || given.data[len] == '/');
}

static bool method_matches(const struct request *r, const struct route *route)
{
    return span_is(r->head->method, route->method) ||
           (route->permission == ANYONE && span_is(r->head->method, "HEAD"));
}

/* Among the routes that have the same path as `first`. */
static int find_method(struct request *r, const struct route *first)
{
    auto_buf struct buf methods = { 0 };
    for (const struct route *route = first; route->method; route++) {
        if (strcmp(route->path, first->path) != 0)
            continue;
        if (method_matches(r, route)) {
            r->route = route;
            return 0;
        }
        buf_printf(&methods, "%s%s", methods.len ? ", " : "", route->method);
    }
    http_add_field(&r->headers, span_of("Allow"), buf_span(&methods));
    return refuse(r, 405, "method_not_allowed", "this route takes %s", buf_span(&methods).data);
}

static bool is_served(const struct request *r, const struct api *api)
{
    for (const char *const *path = api->private_paths; path && *path; path++)
        if (route_is_under(r, *path))
            return true;
    return !r->server->program;
}

int route_find(struct request *r)
{
    for (const struct api *const *each = apis; *each; each++) {
        const struct api *api = *each;
        if (!is_served(r, api))
            continue;

        int rc = api->screen ? api->screen(r) : 0;
        if (rc < 0)
            return rc;
        if (api->prefix && route_is_under(r, api->prefix))
            r->api = api;

        for (const struct route *route = api->routes; route->method; route++) {
            if (path_matches(r, route->path)) {
                r->api = api;
                return find_method(r, route);
            }
        }
    }
    return fail(&r->err, ERR_NOT_FOUND, "there is no such route");
}
