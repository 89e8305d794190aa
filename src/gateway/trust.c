#include "gateway/trust.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/locate.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

enum {
    MAX_ROOTS_BYTES = 16 * 1024 * 1024
};

/* The text of each file, with its NUL. A file that cannot be read is one root fewer. */
static struct buf roots;

static void add_text(int fd)
{
    auto_buf struct buf text = { 0 };
    struct error ignored;
    /* A distribution's folder repeats its file. */
    if (file_read_fd(fd, "roots", MAX_ROOTS_BYTES, &text, &ignored) == 0 && text.len &&
        !memmem(buf_span(&roots).data, roots.len, text.data, text.len))
        buf_add(&roots, text.data, text.len + 1);
}

static void add_file(int folder_fd, const char *name)
{
    auto_close int fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        add_text(fd);
}

void trust_read_roots(void)
{
    add_text(STDIN_FILENO);
    /* The jail gets no file that it does not need, and standard output is /dev/null. */
    dup2(STDOUT_FILENO, STDIN_FILENO);
    add_file(AT_FDCWD, setting(X509_get_default_cert_file_env()) ?: X509_get_default_cert_file());
    auto_free char *folders =
        strdup(setting(X509_get_default_cert_dir_env()) ?: X509_get_default_cert_dir());
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        auto_listing DIR *listing = folder_list(AT_FDCWD, folder);
        /* OpenSSL looks only at the names that `openssl rehash` gives. */
        for (const char *name; (name = folder_next(listing));)
            if (strspn(name, "0123456789abcdef") == 8 && fnmatch(".[0-9]*", name + 8, 0) == 0)
                add_file(dirfd(listing), name);
    }
}

static void add_roots(X509_STORE *store, const char *text)
{
    BIO *input = BIO_new_mem_buf(text, -1);
    STACK_OF(X509_INFO) *found = input ? PEM_X509_INFO_read_bio(input, NULL, NULL, "") : NULL;
    for (int i = 0; i < sk_X509_INFO_num(found); i++)
        if (sk_X509_INFO_value(found, i)->x509)
            X509_STORE_add_cert(store, sk_X509_INFO_value(found, i)->x509);
    sk_X509_INFO_pop_free(found, X509_INFO_free);
    BIO_free(input);
}

static SSL_CTX *context_new(void)
{
    static const uint8_t protocols[] = "\x08http/1.1";
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context)
        return NULL;
    for (size_t at = 0; at < roots.len; at += strlen(roots.data + at) + 1)
        add_roots(SSL_CTX_get_cert_store(context), roots.data + at);
    buf_free(&roots);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* Many servers end a body by closing, with no word from TLS. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_alpn_protos(context, protocols, sizeof(protocols) - 1);
    return context;
}

SSL *trust_connect(const struct host *host)
{
    static SSL_CTX *context;
    SSL *tls = context || (context = context_new()) ? SSL_new(context) : NULL;
    if (!tls)
        return NULL;
    X509_VERIFY_PARAM *wanted = SSL_get0_param(tls);
    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    SSL_set_connect_state(tls);
    if (host->is_address ? X509_VERIFY_PARAM_set1_ip_asc(wanted, host->text)
                         : X509_VERIFY_PARAM_set1_host(wanted, host->text, 0) &&
                               SSL_set_tlsext_host_name(tls, (char *)host->text))
        return tls;
    SSL_free(tls);
    return NULL;
}
