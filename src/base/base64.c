#include "base/base64.h"

static const char alphabets[][65] = {
    [BASE64_PADDED] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
    [BASE64_URL] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
};

void base64_encode(struct buf *out, struct span bytes, enum base64_style style)
{
    char *text = buf_reserve(out, bytes.len / 3 * 4 + 4);
    if (!text)
        return;
    size_t len = 0;
    uint32_t bits = 0, bit_count = 0;
    for (size_t i = 0; i < bytes.len; i++) {
        bits = bits << 8 | (uint8_t)bytes.data[i];
        for (bit_count += 8; bit_count >= 6; bit_count -= 6)
            text[len++] = alphabets[style][bits >> (bit_count - 6) & 63];
    }
    if (bit_count)
        text[len++] = alphabets[style][bits << (6 - bit_count) & 63];
    while (style == BASE64_PADDED && len % 4)
        text[len++] = '=';
    buf_commit(out, len);
}

bool base64_decode(struct buf *out, struct span text, enum base64_style style)
{
    if (style == BASE64_PADDED) {
        if (text.len % 4)
            return false;
        for (int i = 0; i < 2 && text.len && text.data[text.len - 1] == '='; i++)
            text.len--;
    }
    uint8_t values[256];
    memset(values, 0xff, sizeof(values));
    for (uint8_t i = 0; i < 64; i++)
        values[(uint8_t)alphabets[style][i]] = i;

    char *bytes = buf_reserve(out, text.len / 4 * 3 + 2);
    if (!bytes)
        return false;
    size_t len = 0;
    uint32_t bits = 0, bit_count = 0;
    bool valid = true;
    for (size_t i = 0; valid && i < text.len; i++) {
        uint8_t value = values[(uint8_t)text.data[i]];
        valid = value < 64;
        bits = bits << 6 | value;
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            bytes[len++] = (char)(bits >> bit_count);
        }
    }
    valid = valid && bit_count < 6 && (bits & ((1u << bit_count) - 1)) == 0;
    buf_commit(out, valid ? len : 0);
    return valid;
}
