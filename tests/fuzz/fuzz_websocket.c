/* A server's frames. How they are cut must not matter, and no frame may hold the secret. */
#include "fuzz/fuzz.h"
#include "gateway/websocket.h"

#define SECRET "abaab"

static bool pass(struct span bytes, size_t step, const struct buf *needles, struct buf *out)
{
    static const struct host host = { "a.test" };
    auto_with(websocket_free) struct websocket socket = { { needles, &host }, { needles, &host } };
    for (size_t at = 0; at < bytes.len; at += step)
        if (!websocket_pass(&socket, (struct span){ bytes.data + at, MIN(step, bytes.len - at) },
                            out))
            return false;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_with(needles_free) struct buf needles = { 0 };
    auto_buf struct buf whole = { 0 };
    auto_buf struct buf cut = { 0 };
    auto_buf struct buf again = { 0 };
    struct span bytes = { (const char *)data, size };
    needles_add(&needles, "*", "", span_of(SECRET));
    must(pass(bytes, size, &needles, &whole) == pass(bytes, 1, &needles, &cut));
    must(span_equal(buf_span(&whole), buf_span(&cut)));

    /* Its frames are well formed, and the short ones at its start are searched here. */
    must(pass(buf_span(&whole), 1, &(struct buf){ 0 }, &again));
    struct span rest = buf_span(&whole);
    while (rest.len >= 2 && rest.data[1] < 126 && rest.len - 2 >= (size_t)rest.data[1]) {
        must(!memmem(rest.data + 2, (size_t)rest.data[1], SECRET, strlen(SECRET)));
        rest = span_skip(rest, 2 + (size_t)rest.data[1]);
    }
    return 0;
}
