#include "guest/netlink.h"

#include <endian.h>
#include <errno.h>
#include <linux/netlink.h>
#include <sys/socket.h>

static void add_padded(struct buf *out, const void *bytes, size_t len)
{
    buf_add(out, bytes, len);
    buf_add(out, "\0\0\0", -len % NLMSG_ALIGNTO);
}

size_t netlink_begin(struct buf *out, uint16_t type, uint16_t flags, const void *head, size_t len)
{
    size_t start = out->len;
    add_padded(out, &(struct nlmsghdr){ 0, type, flags | NLM_F_REQUEST }, sizeof(struct nlmsghdr));
    add_padded(out, head, len);
    return start;
}

void netlink_end(struct buf *out, size_t start)
{
    if (!out->failed)
        memcpy(out->data + start, &(uint32_t){ (uint32_t)(out->len - start) }, sizeof(uint32_t));
}

size_t netlink_nest(struct buf *out, uint16_t type)
{
    size_t start = out->len;
    netlink_add(out, type | NLA_F_NESTED, "", 0);
    return start;
}

void netlink_unnest(struct buf *out, size_t start)
{
    if (!out->failed)
        memcpy(out->data + start, &(uint16_t){ (uint16_t)(out->len - start) }, sizeof(uint16_t));
}

void netlink_add(struct buf *out, uint16_t type, const void *value, size_t len)
{
    add_padded(out, &(struct nlattr){ (uint16_t)(sizeof(struct nlattr) + len), type },
               sizeof(struct nlattr));
    add_padded(out, value, len);
}

void netlink_add_text(struct buf *out, uint16_t type, const char *text)
{
    netlink_add(out, type, text, strlen(text) + 1);
}

void netlink_add_big_u32(struct buf *out, uint16_t type, uint32_t value)
{
    netlink_add(out, type, &(uint32_t){ htobe32(value) }, sizeof(value));
}

/* The kernel has done all of it by the time that send() returns, and answers only a failure. */
int netlink_send(int protocol, const struct buf *messages)
{
    struct {
        struct nlmsghdr header;
        int error;
    } answer = { 0 };
    auto_close int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    if (messages->failed)
        return -ENOMEM;
    if (fd < 0 || send(fd, messages->data, messages->len, 0) < 0 ||
        (recv(fd, &answer, sizeof(answer), 0) < 0 && errno != EAGAIN))
        return -errno;
    return answer.error;
}
