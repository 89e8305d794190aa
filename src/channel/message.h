/* Messages on a byte stream: a u8 type, a u32 length, and that many bytes. */
#pragma once

#include "base/reader.h"

#include <event2/buffer.h>

enum {
    MESSAGE_HEADER_BYTES = 5
};

struct message {
    uint8_t type;
    struct span body;
};

/*
 * Looks at the first message. Returns 1, 0 if it has not all arrived, or -EMSGSIZE as soon as its
 * header claims more than `max_bytes`. The body lasts until message_drop().
 */
int message_peek(struct evbuffer *input, size_t max_bytes, struct message *out);
void message_drop(struct evbuffer *input, const struct message *message);

/* Adds all of the message, or returns false and adds nothing. */
bool message_add(struct evbuffer *output, uint8_t type, struct span body);

/* The same without a copy. Unless it fails, it calls `release` once nothing needs the body. */
bool message_add_reference(struct evbuffer *output, uint8_t type, struct span body,
                           evbuffer_ref_cleanup_cb release, void *data);

/* Adds a message whose body is one read() from `fd`, and returns as read() does. */
ssize_t message_add_read(struct evbuffer *output, uint8_t type, int fd, size_t max_bytes);

/* The same over a descriptor, blocking. The body that is received borrows from `storage`. */
int message_send(int fd, uint8_t type, struct span body);
int message_receive(int fd, size_t max_bytes, uint64_t deadline_us, struct buf *storage,
                    struct message *out);

/* A buffer's contents as a field, and back. */
void bytes_encode(struct evbuffer *buffer, struct buf *out);
bool bytes_decode(struct reader *in, struct evbuffer *buffer);

static inline void bytes_free(struct evbuffer **buffer)
{
    if (*buffer)
        evbuffer_free(*buffer);
    *buffer = NULL;
}

#define auto_bytes auto_with(bytes_free)
