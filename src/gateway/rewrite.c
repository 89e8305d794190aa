/* The request that a server gets, written afresh from the one that was parsed. */
#include "gateway/exchange.h"
#include "gateway/secrets.h"

static bool is_forwarded(const struct exchange *exchange)
{
    return exchange->rule && exchange->rule->forward.port;
}

struct destination rewrite_destination(const struct guest_connection *connection)
{
    const struct rule *rule = connection->exchange->rule;
    if (!is_forwarded(connection->exchange))
        return connection->to;
    struct destination to = { rule->forward.host, rule->forward.port, .is_forward = true,
                              .is_tenants = rule->is_tenants };
    to.has_address = address_parse(span_of(to.host.text), &to.address);
    return to;
}

bool rewrite_injects(const struct guest_connection *connection)
{
    return connection->exchange->rule && connection->guest.tls;
}

static bool is_left_out(const struct guest_connection *connection, struct span name)
{
    const struct exchange *exchange = connection->exchange;
    if (rewrite_injects(connection))
        buf_each(&exchange->rule->injections, const struct injection, injection)
            if (http_name_is(name, injection->header))
                return true;
    /* What is compressed cannot be searched for secrets. */
    if (exchange->is_masking && http_name_among(name, "accept-encoding sec-websocket-extensions"))
        return true;
    if (is_forwarded(exchange) &&
        http_name_among(name, "forwarded x-forwarded-host x-forwarded-proto vercel-forwarded-host "
                              "vercel-forwarded-scheme vercel-forwarded-port vercel-forwarded-path "
                              "vercel-sandbox-oidc-token"))
        return true;
    /* Some servers and caches would take the first three over what the rules have matched. */
    return (connection->has_rules && http_name_among(name, TARGET_OVERRIDE_HEADERS)) ||
           http_is_hop_header(name) || http_name_is(name, "host");
}

static void add_forwarding(const struct guest_connection *connection, struct span path,
                           struct buf *head)
{
    const struct exchange *exchange = connection->exchange;
    const struct rule *rule = exchange->rule;
    const char *scheme = connection->guest.tls ? "https" : "http";
    struct authority original = authority_of(&connection->to.host, 0);
    buf_printf(
        head, "Host: %s\r\nX-Forwarded-Host: %s\r\nX-Forwarded-Proto: %s\r\n",
        authority_of(&rule->forward.host, rule->forward.port == 443 ? 0 : rule->forward.port).text,
        original.text, scheme);
    buf_printf(head,
               "Vercel-Forwarded-Host: %s\r\nVercel-Forwarded-Scheme: %s\r\n"
               "Vercel-Forwarded-Port: %u\r\nVercel-Forwarded-Path: %.*s%.*s\r\n",
               original.text, scheme, connection->to.port, SPAN_ARGS(path),
               SPAN_ARGS(exchange->view.query));
}

static void add_host(const struct guest_connection *connection, struct buf *head)
{
    struct span value, host, port;
    http_find(&connection->exchange->request.head, "host", &value);
    authority_split(value, &host, &port);
    buf_printf(head, "Host: %s%s%.*s\r\n", authority_of(&connection->to.claimed, 0).text,
               port.len ? ":" : "", SPAN_ARGS(port));
}

void rewrite_request(struct guest_connection *connection, bool normalises)
{
    struct exchange *exchange = connection->exchange;
    const struct http_head *request = &exchange->request.head;
    struct buf *head = &exchange->head;
    struct mask mask = secrets_mask(&connection->to.host);
    exchange->is_masking = mask_longest(&mask);

    struct span path =
        normalises ? buf_span(&exchange->view.paths[READING_STRICT]) : exchange->view.path;
    struct span base = is_forwarded(exchange) ? exchange->rule->forward.path : span_of("");
    buf_printf(head, "%.*s %.*s%.*s%.*s HTTP/1.1\r\n", SPAN_ARGS(request->method), SPAN_ARGS(base),
               SPAN_ARGS(path), SPAN_ARGS(exchange->view.query));
    if (is_forwarded(exchange))
        add_forwarding(connection, path, head);
    else
        add_host(connection, head);
    buf_each(&request->fields, const struct http_field, field)
        if (!is_left_out(connection, field->name))
            http_add_field(head, field->name, field->value);
    if (exchange->is_masking)
        buf_add_str(head, "Accept-Encoding: identity\r\n");
    /* After any other upgrade, such as to HTTP/2, there would be requests that nothing reads. */
    if (exchange->view.opens_websocket)
        buf_add_str(head, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
}
