#include "tools/link/headers.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "protocol/mcp.h"
#include "tools/credentials.h"
#include "tools/link.h"
#include "tools/link/secrets.h"

#include <pthread.h>

enum {
    MAX_HEADER_DEPTH = 16,
    MAX_HEADER_NAME_BYTES = 200
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf mcp_session_id;

static bool is_token(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] <= ' ' || text.data[i] > '~')
            return false;
    return text.len;
}

static void add_header(struct buf *out, const char *prefix, struct span name, struct span value)
{
    bool is_plain = !span_starts(value, "=?base64?") && text_trim(value).len == value.len;
    for (size_t i = 0; i < value.len; i++)
        is_plain &= value.data[i] >= ' ' && value.data[i] <= '~';
    buf_printf(out, "%s%.*s: ", prefix, SPAN_ARGS(name));
    if (is_plain && value.len) {
        buf_add_span(out, value);
    } else {
        buf_add_str(out, "=?base64?");
        base64_encode(out, value, BASE64_PADDED);
        buf_add_str(out, "?=");
    }
    buf_add_char(out, '\n');
}

/* The arguments that the schema marks with x-mcp-header. */
static void add_argument_headers(struct buf *out, const struct field *schema,
                                 const struct field *value, unsigned depth)
{
    auto_buf struct buf key = { 0 };
    auto_buf struct buf name = { 0 };
    auto_buf struct buf scratch = { 0 };
    struct field rest = field_of(schema, "properties"), property;
    struct span text;
    if (!field_is_set(value) || depth > MAX_HEADER_DEPTH)
        return;
    field_text(MEMBER(schema, "x-mcp-header"), MAX_HEADER_NAME_BYTES, &name, &(struct error){ 0 });
    if (is_token(buf_span(&name)) && !strchr(name.data, ':'))
        add_header(out, "Mcp-Param-", buf_span(&name),
                   json_read_string(&(struct reader){ value->json }, &scratch, &text)
                       ? text
                       : value->json);
    while (field_next_member(&rest, &key, &property))
        if (memmem(property.json.data, property.json.len, "x-mcp-header", strlen("x-mcp-header")))
            add_argument_headers(out, &property, MEMBER(value, buf_span(&key).data), depth + 1);
}

bool headers_add_protocol(const struct rpc *rpc, struct buf *out)
{
    if (rpc->version)
        buf_printf(out, "MCP-Protocol-Version: %s\n", rpc->version);
    if (rpc->version && version_is_stateless(rpc->version)) {
        buf_printf(out, "Mcp-Method: %s\n", rpc->method);
        if (rpc->name.len) {
            add_header(out, "Mcp-Name", span_of(""), rpc->name);
            add_argument_headers(out, &(struct field){ rpc->schema },
                                 &(struct field){ rpc->arguments }, 0);
        }
    }
    pthread_mutex_lock(&lock);
    if (strcmp(rpc->method, "initialize") == 0)
        buf_truncate(&mcp_session_id, 0);
    bool has_mcp_session = mcp_session_id.len;
    if (has_mcp_session)
        buf_printf(out, "Mcp-Session-Id: %s\n", mcp_session_id.data);
    pthread_mutex_unlock(&lock);
    return has_mcp_session;
}

void headers_set_mcp_session(struct span name)
{
    if (!is_token(name))
        return;
    pthread_mutex_lock(&lock);
    buf_truncate(&mcp_session_id, 0);
    buf_add_span(&mcp_session_id, name);
    pthread_mutex_unlock(&lock);
}

/* A header's value that comes from a file or a command is known only now. */
static void note_secrets(struct span lines)
{
    for (struct span line, name; span_cut(&lines, '\n', &line);) {
        span_cut(&line, ':', &name);
        if (is_credential(name, line))
            secrets_add(name, line);
    }
}

int headers_send(const struct endpoint *endpoint, const struct rpc *rpc, struct buf *headers,
                 struct post *post, struct error *err)
{
    size_t start = headers->len;
    int rc = post_add_headers(endpoint, headers, err);
    note_secrets(span_skip(buf_span(headers), start));
    if (rc < 0)
        return rc;

    post->headers = buf_span(headers);
    post->body = rpc ? rpc->json : span_of("");
    post->max_answer_bytes = MAX_LINK_BYTES;
    post->follows_redirects = true;
    if (rpc) {
        post->timeout_ms = post_time_left_ms(rpc->deadline_us);
        post->cancel_fd = &rpc->cancel_fd;
    }
    return post_send(post, err);
}
