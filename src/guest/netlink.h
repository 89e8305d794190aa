/* Requests to the kernel's networking. */
#pragma once

#include "base/buf.h"

/* Each returns where it starts, for the matching end. */
size_t netlink_begin(struct buf *out, uint16_t type, uint16_t flags, const void *head, size_t len);
void netlink_end(struct buf *out, size_t start);
size_t netlink_nest(struct buf *out, uint16_t type);
void netlink_unnest(struct buf *out, size_t start);

void netlink_add(struct buf *out, uint16_t type, const void *value, size_t len);
void netlink_add_text(struct buf *out, uint16_t type, const char *text);
void netlink_add_big_u32(struct buf *out, uint16_t type, uint32_t value);

/* Returns the first error, as a negative errno. */
int netlink_send(int protocol, const struct buf *messages);
