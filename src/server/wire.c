#include "server/wire.h"

#include <errno.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

static int refuse_password(char *out, int room, int writes, void *data)
{
    return -1;
}

int wire_load_certificate(const char *certificate, const char *private_key, SSL_CTX **out,
                          struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        return fail(err, -ENOMEM, "out of memory");
    SSL_CTX_set_default_passwd_cb(context, refuse_password);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    const char *culprit =
        SSL_CTX_use_certificate_chain_file(context, certificate) != 1 ? certificate
        : SSL_CTX_use_PrivateKey_file(context, private_key, SSL_FILETYPE_PEM) != 1 ||
                SSL_CTX_check_private_key(context) != 1
            ? private_key
            : NULL;
    if (!culprit) {
        *out = context;
        return 0;
    }
    SSL_CTX_free(context);
    unsigned long code = ERR_peek_error();
    return fail(err, -EINVAL, "cannot use %s, which must be PEM without a password: %s", culprit,
                ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code))
                                       : ERR_reason_error_string(code));
}

static ssize_t settle(struct wire *wire, ssize_t count, short direction)
{
    wire->wanted = direction;
    if (!wire->tls || count > 0)
        return count < 0 ? -errno : count;
    int code = SSL_get_error(wire->tls, (int)count);
    ERR_clear_error();
    if (code != SSL_ERROR_WANT_READ && code != SSL_ERROR_WANT_WRITE)
        return code == SSL_ERROR_ZERO_RETURN && direction == POLLIN ? 0 : -EPIPE;
    wire->wanted = code == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    return -EAGAIN;
}

ssize_t wire_read(struct wire *wire, char *out, size_t room)
{
    return settle(wire, wire->tls ? SSL_read(wire->tls, out, (int)room) : read(wire->fd, out, room),
                  POLLIN);
}

ssize_t wire_write(struct wire *wire, struct span bytes)
{
    return settle(wire,
                  wire->tls ? SSL_write(wire->tls, bytes.data, (int)MIN(bytes.len, (size_t)INT_MAX))
                            : write(wire->fd, bytes.data, bytes.len),
                  POLLOUT);
}

int wire_flush(struct wire *wire, struct buf *output)
{
    struct span rest = buf_span(output);
    ssize_t count = output->failed ? -ENOMEM : 0;
    while (count >= 0 && rest.len && (count = wire_write(wire, rest)) > 0)
        rest = span_skip(rest, (size_t)count);
    buf_drop_front(output, output->len - rest.len);
    return (int)MIN(count, 0);
}

void wire_end(struct wire *wire)
{
    if (wire->tls && SSL_is_init_finished(wire->tls))
        SSL_shutdown(wire->tls);
    ERR_clear_error();
    shutdown(wire->fd, SHUT_WR);
}

void wire_close(struct wire *wire)
{
    SSL_free(take_pointer(&wire->tls));
    close_fd(&wire->fd);
}
