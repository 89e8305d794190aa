/* What a model is shown: text of a bounded length, and images. */
#include "api/mcp/tools.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"

#include <inttypes.h>

enum {
    MAX_TRAILER_BYTES = 64,
    HALF_BYTES = MAX_SHOWN_BYTES / 2,
    /* In base64 that is 5 MiB, which is what models' APIs take. */
    MAX_IMAGE_BYTES = 3840 * 1024
};

void result_add_text(struct tool_result *result, struct span text)
{
    json_add_separator(&result->content);
    buf_add_str(&result->content, "{\"type\":\"text\",\"text\":");
    json_add_string(&result->content, text);
    buf_add_char(&result->content, '}');
}

void result_add_buf(struct tool_result *result, const struct buf *text)
{
    result_add_text(result, buf_span(text));
    result->content.failed |= text->failed;
}

static const char *image_type(struct span start)
{
    if (span_starts(start, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    return span_starts(start, "\xff\xd8\xff") ? "image/jpeg" : NULL;
}

void clip_add(struct clip *clip, struct span bytes)
{
    clip->total_bytes += bytes.len;
    while (bytes.len && !clip->has_gap && !clip->head.failed) {
        size_t room =
            (image_type(buf_span(&clip->head)) ? MAX_IMAGE_BYTES : HALF_BYTES) - clip->head.len;
        if (!room)
            break;
        buf_add(&clip->head, bytes.data, MIN(room, bytes.len));
        bytes = span_skip(bytes, MIN(room, bytes.len));
    }
    buf_add_span(&clip->tail, span_skip(bytes, bytes.len - MIN(bytes.len, (size_t)HALF_BYTES)));
    buf_drop_front(&clip->tail, clip->tail.len - MIN(clip->tail.len, (size_t)HALF_BYTES));
}

void clip_skip(struct clip *clip, uint64_t count)
{
    clip->total_bytes += MIN(count, UINT64_MAX - clip->total_bytes);
    clip->has_gap = true;
    buf_truncate(&clip->tail, 0);
}

void clip_show(const struct clip *clip, struct buf *out)
{
    struct span head = buf_span(&clip->head), tail = buf_span(&clip->tail);
    out->failed |= clip->head.failed || clip->tail.failed;
    if (image_type(head)) {
        buf_printf(out, "[an image of %" PRIu64 " bytes; only a whole one of up to %d is shown]\n",
                   clip->total_bytes, MAX_IMAGE_BYTES);
        return;
    }
    if (head.len + tail.len == clip->total_bytes) {
        buf_add_span(out, head);
        buf_add_span(out, tail);
        return;
    }
    head = utf8_cut(head, head.len - (head.len == HALF_BYTES));
    for (int i = 0; i < 3 && tail.len && ((uint8_t)tail.data[0] & 0xc0) == 0x80; i++)
        tail = span_skip(tail, 1);
    buf_add_span(out, head);
    buf_printf(out, "\n[… %" PRIu64 " of %" PRIu64 " bytes are cut here …]\n",
               clip->total_bytes - head.len - tail.len, clip->total_bytes);
    buf_add_span(out, tail);
}

/* A model's API would refuse a broken one, and with it every later turn. */
static bool has_its_end(struct span image)
{
    struct span end = span_skip(image, image.len - MIN(image.len, (size_t)MAX_TRAILER_BYTES));
    struct span mark = span_of(image.data[0] == '\x89' ? "IEND" : "\xff\xd9");
    return memmem(end.data, end.len, mark.data, mark.len);
}

bool clip_show_image(const struct clip *clip, struct tool_result *result)
{
    const char *type = image_type(buf_span(&clip->head));
    if (!type || clip->head.len != clip->total_bytes || !has_its_end(buf_span(&clip->head)))
        return false;
    json_add_separator(&result->content);
    buf_printf(&result->content, "{\"type\":\"image\",\"mimeType\":\"%s\",\"data\":\"", type);
    base64_encode(&result->content, buf_span(&clip->head), BASE64_PADDED);
    buf_add_str(&result->content, "\"}");
    return true;
}

void clip_free(struct clip *clip)
{
    buf_free(&clip->head);
    buf_free(&clip->tail);
}
