#include "channel/message.h"

#include "base/io.h"

#include <errno.h>

static void header_write(void *header, uint8_t type, size_t len)
{
    uint32_t little = htole32((uint32_t)len);
    memcpy(header, &type, 1);
    memcpy((char *)header + 1, &little, sizeof(little));
}

static int header_read(const char *header, size_t max_bytes, struct message *out)
{
    struct reader in = { { header, MESSAGE_HEADER_BYTES } };
    uint32_t len;
    if (!read_u8(&in, &out->type) || !read_u32(&in, &len) || len > max_bytes)
        return -EMSGSIZE;
    out->body.len = len;
    return 0;
}

int message_peek(struct evbuffer *input, size_t max_bytes, struct message *out)
{
    char header[MESSAGE_HEADER_BYTES];
    if (evbuffer_copyout(input, header, sizeof(header)) < (ssize_t)sizeof(header))
        return 0;
    int rc = header_read(header, max_bytes, out);
    if (rc < 0 || evbuffer_get_length(input) < sizeof(header) + out->body.len)
        return rc;
    const char *whole = (char *)evbuffer_pullup(input, (ssize_t)(sizeof(header) + out->body.len));
    if (!whole)
        return -ENOMEM;
    out->body.data = whole + sizeof(header);
    return 1;
}

void message_drop(struct evbuffer *input, const struct message *message)
{
    evbuffer_drain(input, MESSAGE_HEADER_BYTES + message->body.len);
}

bool message_add(struct evbuffer *output, uint8_t type, struct span body)
{
    struct evbuffer_iovec room;
    size_t len = MESSAGE_HEADER_BYTES + body.len;
    if (evbuffer_reserve_space(output, (ssize_t)len, &room, 1) != 1)
        return false;
    header_write(room.iov_base, type, body.len);
    if (body.len)
        memcpy((char *)room.iov_base + MESSAGE_HEADER_BYTES, body.data, body.len);
    room.iov_len = len;
    return evbuffer_commit_space(output, &room, 1) == 0;
}

bool message_add_reference(struct evbuffer *output, uint8_t type, struct span body,
                           evbuffer_ref_cleanup_cb release, void *data)
{
    char header[MESSAGE_HEADER_BYTES];
    header_write(header, type, body.len);
    auto_bytes struct evbuffer *message = evbuffer_new();
    if (!message || evbuffer_add(message, header, sizeof(header)) < 0 ||
        evbuffer_add_reference(message, body.data, body.len, release, data) < 0)
        return false;

    /* It only moves pointers, so it cannot leave half a message. */
    evbuffer_add_buffer(output, message);
    return true;
}

ssize_t message_add_read(struct evbuffer *output, uint8_t type, int fd, size_t max_bytes)
{
    struct evbuffer_iovec room;
    if (evbuffer_reserve_space(output, (ssize_t)(MESSAGE_HEADER_BYTES + max_bytes), &room, 1) !=
        1) {
        errno = ENOMEM;
        return -1;
    }
    ssize_t count = read(fd, (char *)room.iov_base + MESSAGE_HEADER_BYTES, max_bytes);
    if (count <= 0)
        return count;
    header_write(room.iov_base, type, (size_t)count);
    room.iov_len = MESSAGE_HEADER_BYTES + (size_t)count;
    evbuffer_commit_space(output, &room, 1);
    return count;
}

int message_send(int fd, uint8_t type, struct span body)
{
    auto_buf struct buf whole = { 0 };
    buf_add_u8(&whole, type);
    buf_add_field(&whole, body);
    return whole.failed ? -ENOMEM : io_write(fd, buf_span(&whole));
}

int message_receive(int fd, size_t max_bytes, uint64_t deadline_us, struct buf *storage,
                    struct message *out)
{
    char header[MESSAGE_HEADER_BYTES];
    int rc = io_read(fd, header, sizeof(header), deadline_us);
    if (rc < 0)
        return rc;
    rc = header_read(header, max_bytes, out);
    if (rc < 0)
        return rc;
    buf_truncate(storage, 0);
    char *body = buf_reserve(storage, out->body.len);
    if (!body)
        return -ENOMEM;
    rc = io_read(fd, body, out->body.len, deadline_us);
    if (rc < 0)
        return rc;
    buf_commit(storage, out->body.len);
    out->body = buf_span(storage);
    return 0;
}

void bytes_encode(struct evbuffer *buffer, struct buf *out)
{
    size_t len = evbuffer_get_length(buffer);
    buf_add_u32(out, (uint32_t)len);
    char *room = buf_reserve(out, len);
    if (room && evbuffer_copyout(buffer, room, len) == (ssize_t)len)
        buf_commit(out, len);
    else
        out->failed = true;
}

bool bytes_decode(struct reader *in, struct evbuffer *buffer)
{
    struct span bytes;
    return read_field(in, &bytes) && evbuffer_add(buffer, bytes.data, bytes.len) == 0;
}
