#include "http/head.h"

#include "base/text.h"

#include <llhttp.h>
#include <search.h>

void http_head_free(struct http_head *head)
{
    buf_free(&head->text);
    buf_free(&head->fields);
    *head = (struct http_head){ 0 };
}

size_t http_find(const struct http_head *head, const char *name, struct span *value)
{
    size_t count = 0;
    buf_each(&head->fields, const struct http_field, field) {
        if (!span_is_caseless(field->name, name))
            continue;
        count++;
        if (value)
            *value = field->value;
    }
    return count;
}

static char fold(char c)
{
    return (char)(c == '_' ? '-' : ascii_lower(c));
}

bool http_names_equal(struct span a, struct span b)
{
    for (size_t i = 0; a.len == b.len && i < a.len; i++)
        if (fold(a.data[i]) != fold(b.data[i]))
            return false;
    return a.len == b.len;
}

static int order_names(const void *left, const void *right)
{
    const char *a = left, *b = right;
    for (; *a && fold(*a) == fold(*b); a++)
        b++;
    return fold(*a) - fold(*b);
}

int http_name_set_add(struct http_name_set *set, const char *name)
{
    if (tfind(name, &set->tree, order_names))
        return -EEXIST;
    return tsearch(name, &set->tree, order_names) ? 0 : -ENOMEM;
}

static void keep_name(void *name)
{
}

void http_name_set_free(struct http_name_set *set)
{
    tdestroy(take_pointer(&set->tree), keep_name);
}

bool http_name_is(struct span name, const char *wanted)
{
    return http_names_equal(name, span_of(wanted));
}

bool http_name_among(struct span name, const char *choices)
{
    for (struct span rest = span_of(choices), choice; rest.len;) {
        span_cut(&rest, ' ', &choice);
        if (http_names_equal(name, choice))
            return true;
    }
    return false;
}

bool http_is_hop_header(struct span name)
{
    return http_name_among(name, "connection content-length expect http2-settings keep-alive "
                                 "proxy-authorization proxy-connection te trailer "
                                 "transfer-encoding upgrade");
}

bool http_is_token(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] <= ' ' || text.data[i] > '~' ||
            strchr("\"(),/:;<=>?@[\\]{}", text.data[i]))
            return false;
    return text.len > 0;
}

bool http_is_value(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (ascii_is_control(text.data[i]) && text.data[i] != '\t')
            return false;
    return true;
}

bool http_is_method(struct span text)
{
#define METHOD(number, name, string) #string,
    static const char *const methods[] = { "LIST", "QUERY", HTTP_METHOD_MAP(METHOD) };
    for (size_t i = 0; i < ARRAY_LEN(methods); i++)
        if (span_is_caseless(text, methods[i]))
            return true;
    return false;
}

void http_add_field(struct buf *out, struct span name, struct span value)
{
    buf_printf(out, "%.*s: %.*s\r\n", SPAN_ARGS(name), SPAN_ARGS(value));
}

void http_add_status_line(struct buf *out, unsigned status)
{
#define STATUS(number, name, string) { number, #name },
    static const struct {
        unsigned status;
        const char *name;
    } names[] = { HTTP_STATUS_MAP(STATUS) };
    buf_printf(out, "HTTP/1.1 %u ", status);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const char *name = names[i].name;
        for (size_t at = 0; names[i].status == status && name[at]; at++) {
            bool starts_word = at == 0 || name[at - 1] == '_' || status == HTTP_STATUS_OK;
            char c = (char)(starts_word ? name[at] : ascii_lower(name[at]));
            buf_add_char(out, (char)(c == '_' ? ' ' : c));
        }
    }
    buf_add_str(out, "\r\n");
}
