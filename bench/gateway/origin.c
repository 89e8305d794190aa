#include "origin.h"

#include "base/io.h"

#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <sys/prctl.h>

/* Random, because the time that a search for secrets takes depends on what it searches. */
static char piece[256 * 1024];

static bool answer(SSL *tls, BIO *output)
{
    char head[1024] = "";
    if (SSL_read(tls, head, sizeof(head) - 1) <= 0)
        return false;
    size_t left = strtoul(head + strlen("GET /"), NULL, 10);
    BIO_printf(output, "HTTP/1.1 %d OK\r\nContent-Length: %zu\r\n\r\n",
               strstr(head, CREDENTIAL) ? 200 : 203, left);
    for (int count; left && (count = BIO_write(output, piece, (int)MIN(left, sizeof(piece)))) > 0;)
        left -= (size_t)count;
    return BIO_flush(output) > 0 && BIO_flush(SSL_get_wbio(tls)) > 0;
}

static void serve_tls(SSL_CTX *context, int fd)
{
    /* Buffered on both sides of TLS, so that the origin is not what is measured. */
    SSL *tls = SSL_new(context);
    BIO *records = BIO_push(BIO_new(BIO_f_buffer()), BIO_new_socket(fd, BIO_NOCLOSE)),
        *cipher = BIO_new(BIO_f_ssl());
    BIO_set_write_buffer_size(records, sizeof(piece));
    SSL_set_bio(tls, BIO_new_socket(fd, BIO_NOCLOSE), records);
    SSL_set_accept_state(tls);
    BIO_set_ssl(cipher, tls, BIO_NOCLOSE);
    BIO *output = BIO_push(BIO_new(BIO_f_buffer()), cipher);
    while (answer(tls, output))
        ;
}

static void serve(SSL_CTX *context, int fd)
{
    char first;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (recv(fd, &first, 1, MSG_PEEK) == 1 && first) {
        serve_tls(context, fd);
        return;
    }
    for (size_t left = read(fd, &first, 1) == 1 ? DOWNLOAD_BYTES : 0; left; left -= sizeof(piece))
        if (io_write(fd, (struct span){ piece, sizeof(piece) }) < 0)
            return;
}

void origin_start(void)
{
    struct sockaddr_in address = { AF_INET, htons(ORIGIN_PORT) };
    auto_close int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, 16) < 0 || !context || !SSL_CTX_set_ciphersuites(context, CIPHER_SUITE) ||
        SSL_CTX_use_certificate_chain_file(context, "cert.pem") != 1 ||
        SSL_CTX_use_PrivateKey_file(context, "key.pem", SSL_FILETYPE_PEM) != 1 ||
        RAND_bytes((uint8_t *)piece, sizeof(piece)) != 1)
        errx(1, "cannot start the origin: run bench/gateway/run.sh");
    if (fork() != 0) {
        SSL_CTX_free(context);
        return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGCHLD, SIG_IGN);
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd))
        if (fork() == 0) {
            serve(context, fd);
            _exit(0);
        }
    _exit(1);
}
