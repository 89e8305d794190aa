#include "gateway/client_hello.h"

#include "base/reader.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

struct finding {
    int rc;
    struct host name;
};

static bool read_vector(struct reader *in, struct reader *out)
{
    uint16_t len;
    return read_bytes(in, &len, sizeof(len)) && read_span(in, be16toh(len), &out->rest);
}

/* A list of exactly one name, since a server might take another of several. */
static bool read_name(struct reader extension, struct host *out)
{
    struct reader list, name;
    uint8_t type;
    return read_vector(&extension, &list) && reader_done(&extension) && read_u8(&list, &type) &&
           type == TLSEXT_NAMETYPE_host_name && read_vector(&list, &name) && reader_done(&list) &&
           host_parse(name.rest, out);
}

static int on_hello(SSL *tls, int *alert, void *unused)
{
    struct finding *finding = SSL_get_app_data(tls);
    const unsigned char *bytes;
    size_t len;
    bool is_valid = !SSL_client_hello_get0_ext(tls, TLSEXT_TYPE_server_name, &bytes, &len) ||
                    read_name((struct reader){ { (const char *)bytes, len } }, &finding->name);
    finding->rc = is_valid && !SSL_client_hello_isv2(tls) ? 1 : -EBADMSG;
    return SSL_CLIENT_HELLO_RETRY;
}

int client_hello_read(struct span bytes, struct host *name)
{
    static SSL_CTX *context;
    if (!context && (context = SSL_CTX_new(TLS_server_method())))
        SSL_CTX_set_client_hello_cb(context, on_hello, NULL);
    SSL *tls = context ? SSL_new(context) : NULL;
    if (!tls)
        return -EBADMSG;
    BIO *input = BIO_new_mem_buf(bytes.data, (int)MIN(bytes.len, (size_t)MAX_HELLO_BYTES));
    BIO *output = BIO_new(BIO_s_null());
    struct finding finding = { -EBADMSG };
    SSL_set_bio(tls, input, output);
    if (input && output) {
        BIO_set_mem_eof_return(input, -1);
        SSL_set_app_data(tls, &finding);
        ERR_clear_error();
        if (SSL_get_error(tls, SSL_accept(tls)) == SSL_ERROR_WANT_READ &&
            bytes.len < MAX_HELLO_BYTES)
            finding.rc = 0;
    }
    SSL_free(tls);
    *name = finding.name;
    return finding.rc;
}
