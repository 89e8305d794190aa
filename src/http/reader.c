#include "http/reader.h"

#include "base/text.h"

/* From 9 on, llhttp is strict unless one of its lenient flags is set. None is ever set here. */
_Static_assert(LLHTTP_VERSION_MAJOR >= 9, "Cordon needs llhttp 9 or later");

static struct http_head *head_of(llhttp_t *parser)
{
    return &((struct http_reader *)parser->data)->head;
}

/* The parser gets the head in one piece, so each of these comes whole. */
static int on_reason(llhttp_t *parser, const char *at, size_t len)
{
    head_of(parser)->reason = (struct span){ at, len };
    return 0;
}

static int on_name(llhttp_t *parser, const char *at, size_t len)
{
    struct http_reader *reader = parser->data;
    struct http_field field = { { at, len }, span_of("") };
    if (!reader->has_head)
        buf_add(&reader->head.fields, &field, sizeof(field));
    return reader->head.fields.failed ? -1 : 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t len)
{
    struct http_reader *reader = parser->data;
    struct buf *fields = &reader->head.fields;
    if (!reader->has_head && len)
        buf_items(fields, struct http_field)[buf_count(fields, struct http_field) - 1].value =
            text_trim_end((struct span){ at, len });
    return 0;
}

static int on_head(llhttp_t *parser)
{
    return HPE_PAUSED;
}

static int on_body_bytes(llhttp_t *parser, const char *at, size_t len)
{
    struct http_reader *reader = parser->data;
    if (len)
        reader->on_body(reader->owner, (struct span){ at, len });
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    ((struct http_reader *)parser->data)->is_complete = true;
    return HPE_PAUSED;
}

void http_reader_start(struct http_reader *reader, enum http_expectation expectation,
                       void (*on_body)(void *owner, struct span bytes), void *owner)
{
    static const llhttp_settings_t settings = {
        .on_status = on_reason,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_head,
        .on_body = on_body_bytes,
        .on_message_complete = on_complete,
    };
    http_reader_free(reader);
    *reader =
        (struct http_reader){ .expectation = expectation, .on_body = on_body, .owner = owner };
    llhttp_init(&reader->parser, expectation == HTTP_A_REQUEST ? HTTP_REQUEST : HTTP_RESPONSE,
                &settings);
    reader->parser.data = reader;
}

void http_reader_free(struct http_reader *reader)
{
    http_head_free(&reader->head);
}

static int malformed(struct error *err, const char *problem)
{
    return fail(err, -EBADMSG, "%s", problem);
}

static const char *version_of(const llhttp_t *parser)
{
    return parser->http_minor ? "HTTP/1.1" : "HTTP/1.0";
}

static int check_status_line(struct http_reader *reader, struct error *err)
{
    struct http_head *head = &reader->head;
    head->status = reader->parser.status_code;
    return span_starts(buf_span(&head->text), version_of(&reader->parser)) && head->status >= 100 &&
                   head->status <= 999
               ? 0
               : malformed(err, "its status line is not that of HTTP/1.0 or 1.1");
}

/* llhttp knows only some methods and only ASCII URLs, so it gets placeholders for both. */
static int take_request_line(struct http_reader *reader, struct span *rest, struct error *err)
{
    static const char stand_in[] = "GET / ";
    struct http_head *head = &reader->head;
    span_cut(rest, ' ', &head->method);
    span_cut(rest, ' ', &head->target);
    bool is_valid = http_is_token(head->method) && head->target.len &&
                    (span_starts(*rest, "HTTP/1.1\r") || span_starts(*rest, "HTTP/1.0\r"));
    for (size_t i = 0; i < head->target.len; i++)
        is_valid &= !ascii_is_control(head->target.data[i]);
    return is_valid && llhttp_execute(&reader->parser, stand_in, strlen(stand_in)) == HPE_OK
               ? 0
               : malformed(err, "its request line is not that of HTTP/1.0 or 1.1");
}

static int choose_framing(struct http_reader *reader, struct error *err)
{
    struct http_head *head = &reader->head;
    struct span coding, length;
    size_t codings = http_find(head, "transfer-encoding", &coding),
           lengths = http_find(head, "content-length", &length);
    if (codings + lengths > 1)
        return malformed(err, "it has more than one length");
    if (codings && (head->is_old || !span_is_caseless(coding, "chunked")))
        return malformed(err, "its transfer coding is not HTTP/1.1's chunked");
    if (lengths && !span_to_number(length, INT64_MAX, &head->length))
        return malformed(err, "its length is not a number");
    head->has_length = lengths;

    bool is_request = reader->expectation == HTTP_A_REQUEST;
    bool is_bare =
        reader->expectation == HTTP_A_BARE_RESPONSE ||
        (!is_request && (head->status < 200 || head->status == 204 || head->status == 304));
    if (is_bare || (is_request && !codings && !lengths))
        head->framing = HTTP_NO_BODY;
    else if (codings)
        head->framing = HTTP_CHUNKED;
    else
        head->framing = lengths ? HTTP_BY_LENGTH : HTTP_UNTIL_CLOSE;
    if (is_bare)
        reader->parser.flags |= F_SKIPBODY;
    else if (!codings != !(reader->parser.flags & F_CHUNKED))
        return malformed(err, "its transfer coding is ambiguous");
    head->keeps_alive = llhttp_should_keep_alive(&reader->parser);
    head->upgrades = reader->parser.upgrade;
    reader->is_complete =
        head->framing == HTTP_NO_BODY || (head->framing == HTTP_BY_LENGTH && !head->length);
    return 0;
}

static int parse_head(struct http_reader *reader, struct error *err)
{
    struct http_head *head = &reader->head;
    head->target = head->reason = span_of("");
    struct span rest = buf_span(&head->text);
    bool is_request = reader->expectation == HTTP_A_REQUEST;
    int rc = is_request ? take_request_line(reader, &rest, err) : 0;
    if (rc < 0)
        return rc;
    llhttp_errno_t code = llhttp_execute(&reader->parser, rest.data, rest.len);
    if (head->fields.failed)
        return fail_memory(err);
    if (code != HPE_PAUSED ||
        llhttp_get_error_pos(&reader->parser) != head->text.data + head->text.len)
        return malformed(err, code == HPE_OK || code == HPE_PAUSED
                                  ? "it is not HTTP/1"
                                  : llhttp_get_error_reason(&reader->parser));
    if (buf_count(&head->fields, struct http_field) > HTTP_MAX_FIELDS)
        return fail(err, -EMSGSIZE, "it has more than %d headers", HTTP_MAX_FIELDS);
    buf_each(&head->fields, const struct http_field, field)
        if (!http_is_token(field->name) || field->name.data[field->name.len] != ':')
            return malformed(err, "the name of a header is not a token");
    if (is_request && http_find(head, "host", NULL) != 1)
        return malformed(err, "it does not have exactly one Host header");
    llhttp_resume(&reader->parser);
    head->is_old = !reader->parser.http_minor;
    rc = is_request ? 0 : check_status_line(reader, err);
    if (rc == 0)
        rc = choose_framing(reader, err);
    reader->has_head = rc == 0;
    return rc;
}

/* The head's lines are cut here, so that what is refused does not depend on llhttp's release. */
static ssize_t read_head(struct http_reader *reader, struct span bytes, struct error *err)
{
    struct buf *text = &reader->head.text;
    for (size_t i = 0; i < bytes.len; i++) {
        char c = bytes.data[i];
        int before = text->len ? text->data[text->len - 1] : '\n';
        if ((c == '\n') != (before == '\r'))
            return malformed(err, "a line does not end in CRLF");
        if (before == '\n' && (c == ' ' || c == '\t'))
            return malformed(err, "a header is folded");
        if (ascii_is_control(c) && c != '\r' && c != '\n' && c != '\t')
            return malformed(err, "its head has a control character");
        if (text->len == HTTP_MAX_HEAD_BYTES)
            return fail(err, -EMSGSIZE, "its head exceeds %d bytes", HTTP_MAX_HEAD_BYTES);
        buf_add_char(text, c);
        if (text->failed)
            return fail_memory(err);
        /* The standard asks that empty lines before a request be ignored. */
        if (c == '\n' && text->len == 2) {
            buf_truncate(text, 0);
        } else if (c == '\n' && text->data[text->len - 3] == '\n') {
            int rc = parse_head(reader, err);
            return rc < 0 ? rc : (ssize_t)i + 1;
        }
    }
    return (ssize_t)bytes.len;
}

ssize_t http_read(struct http_reader *reader, struct span bytes, struct error *err)
{
    if (!reader->has_head)
        return read_head(reader, bytes, err);
    if (reader->is_complete)
        return 0;
    llhttp_errno_t code = llhttp_execute(&reader->parser, bytes.data, bytes.len);
    if (reader->is_complete)
        return llhttp_get_error_pos(&reader->parser) - bytes.data;
    return code == HPE_OK ? (ssize_t)bytes.len
                          : malformed(err, llhttp_get_error_reason(&reader->parser));
}

int http_read_end(struct http_reader *reader, struct error *err)
{
    reader->is_complete |= reader->has_head && reader->head.framing == HTTP_UNTIL_CLOSE;
    return reader->is_complete ? 0 : fail(err, -EPIPE, "it was cut short");
}
