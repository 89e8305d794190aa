#include "api/transport.h"

#include <errno.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

static int refuse_password(char *out, int room, int writes, void *data)
{
    return -1;
}

static int fail_with_file(const char *path, const char *wanted, struct error *err)
{
    unsigned long code = ERR_peek_error();
    if (ERR_SYSTEM_ERROR(code))
        return fail(err, ERR_INVALID, "cannot read %s: %s", path, strerror(ERR_GET_REASON(code)));
    return fail(err, ERR_INVALID, "%s is not %s: %s", path, wanted, ERR_reason_error_string(code));
}

/* The key comes first, because the certificate then drops one that is not its own. */
static int use_files(SSL_CTX *context, const char *certificate, const char *private_key,
                     struct error *err)
{
    if (SSL_CTX_use_PrivateKey_file(context, private_key, SSL_FILETYPE_PEM) != 1)
        return fail_with_file(private_key, "a private key in PEM, without a password", err);
    if (SSL_CTX_use_certificate_chain_file(context, certificate) != 1)
        return fail_with_file(certificate, "a certificate in PEM", err);
    if (SSL_CTX_check_private_key(context) != 1)
        return fail(err, ERR_INVALID,
                    "%s is not the key of %s, which must begin with the server's own certificate",
                    private_key, certificate);
    return 0;
}

int transport_load_certificate(const char *certificate, const char *private_key, SSL_CTX **out,
                               struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        return fail_memory(err);
    SSL_CTX_set_default_passwd_cb(context, refuse_password);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    int rc = use_files(context, certificate, private_key, err);
    ERR_clear_error();
    if (rc < 0) {
        SSL_CTX_free(context);
        return rc;
    }
    *out = context;
    return 0;
}

uint64_t transport_certificate_expiry_seconds(const SSL_CTX *context)
{
    struct tm parts;
    if (!ASN1_TIME_to_tm(X509_get0_notAfter(SSL_CTX_get0_certificate(context)), &parts))
        return 0;
    time_t seconds = timegm(&parts);
    return seconds < 0 ? 0 : (uint64_t)seconds;
}

static ssize_t interpret(struct transport *transport, ssize_t count, short direction)
{
    transport->wanted = direction;
    if (!transport->tls || count > 0)
        return count < 0 ? -errno : count;
    int code = SSL_get_error(transport->tls, (int)count);
    ERR_clear_error();
    if (code != SSL_ERROR_WANT_READ && code != SSL_ERROR_WANT_WRITE)
        return code == SSL_ERROR_ZERO_RETURN && direction == POLLIN ? 0 : -EPIPE;
    transport->wanted = code == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    return -EAGAIN;
}

ssize_t transport_read(struct transport *transport, char *out, size_t room)
{
    if (!transport->tls)
        return interpret(transport, read(transport->fd, out, room), POLLIN);
    return interpret(transport, SSL_read(transport->tls, out, (int)room), POLLIN);
}

ssize_t transport_write(struct transport *transport, struct span bytes)
{
    if (!transport->tls)
        return interpret(transport, write(transport->fd, bytes.data, bytes.len), POLLOUT);
    int len = (int)MIN(bytes.len, (size_t)INT_MAX);
    return interpret(transport, SSL_write(transport->tls, bytes.data, len), POLLOUT);
}

int transport_flush(struct transport *transport, struct buf *output)
{
    struct span rest = buf_span(output);
    ssize_t count = output->failed ? -ENOMEM : 0;
    while (count >= 0 && rest.len && (count = transport_write(transport, rest)) > 0)
        rest = span_skip(rest, (size_t)count);
    buf_drop_front(output, output->len - rest.len);
    return (int)MIN(count, 0);
}

void transport_end(struct transport *transport)
{
    if (transport->tls && SSL_is_init_finished(transport->tls))
        SSL_shutdown(transport->tls);
    ERR_clear_error();
    shutdown(transport->fd, SHUT_WR);
}

void transport_close(struct transport *transport)
{
    SSL_free(take_pointer(&transport->tls));
    close_fd(&transport->fd);
}
