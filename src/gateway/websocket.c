#include "gateway/websocket.h"

enum {
    IS_FINAL = 0x80,
    EXTENSION_BITS = 0x70,
    IS_CONTROL = 0x08,
    IS_SCRAMBLED = 0x80,
    LENGTH_16 = 126,
    LENGTH_64 = 127
};

static size_t length_bytes(uint8_t second)
{
    if (second == LENGTH_64)
        return 8;
    return second == LENGTH_16 ? 2 : 0;
}

static void add_header(struct buf *out, uint8_t first, uint64_t len)
{
    uint8_t second = len > UINT16_MAX ? LENGTH_64 : (uint8_t)MIN(len, (uint64_t)LENGTH_16);
    buf_add_u8(out, first);
    buf_add_u8(out, second);
    for (size_t i = length_bytes(second); i-- > 0;)
        buf_add_u8(out, (uint8_t)(len >> 8 * i));
}

/* A frame that is not its message's last gives its last bytes to the next one. */
static bool start_frame(struct websocket *socket, struct buf *out)
{
    uint8_t first = socket->header[0], second = socket->header[1];
    uint64_t len = length_bytes(second) ? 0 : second;
    for (size_t i = 2; i < socket->header_len; i++)
        len = len << 8 | socket->header[i];
    if (first & EXTENSION_BITS || second & IS_SCRAMBLED || len > INT64_MAX / 2 ||
        (first & IS_CONTROL && (!(first & IS_FINAL) || len >= LENGTH_16)))
        return false;
    socket->frame = first & IS_CONTROL ? &socket->control : &socket->data;
    socket->header_len = 0;
    socket->remaining_bytes = len;
    socket->reach_bytes = MAX(mask_longest(socket->frame), (size_t)1) - 1;
    uint64_t total = mask_waiting(socket->frame) + len;
    socket->kept_bytes = first & IS_FINAL ? 0 : (size_t)MIN((uint64_t)socket->reach_bytes, total);
    add_header(out, first, total - socket->kept_bytes);
    return true;
}

static bool pass_payload(struct websocket *socket, struct span *bytes, struct buf *out)
{
    struct mask *mask = socket->frame;
    size_t len = (size_t)MIN((uint64_t)bytes->len, socket->remaining_bytes);
    mask_add(mask, (struct span){ bytes->data, len });
    *bytes = span_skip(*bytes, len);
    if (!(socket->remaining_bytes -= len))
        socket->frame = NULL;
    size_t kept_bytes = socket->frame ? socket->reach_bytes : socket->kept_bytes;
    buf_add_span(out, mask_release(mask, MIN(kept_bytes, mask_waiting(mask))));
    return !mask->text.failed;
}

bool websocket_pass(struct websocket *socket, struct span bytes, struct buf *out)
{
    while (bytes.len) {
        if (!socket->frame) {
            socket->header[socket->header_len++] = (uint8_t)bytes.data[0];
            bytes = span_skip(bytes, 1);
            if (socket->header_len < 2 || socket->header_len < 2 + length_bytes(socket->header[1]))
                continue;
            if (!start_frame(socket, out))
                return false;
        }
        if (!socket->frame || !pass_payload(socket, &bytes, out))
            return false;
    }
    return !out->failed;
}

void websocket_free(struct websocket *socket)
{
    mask_free(&socket->data);
    mask_free(&socket->control);
}
