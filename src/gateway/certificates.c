#include "gateway/certificates.h"

#include "base/text.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdio.h>

enum {
    /* A guest's clock may lag. */
    BACKDATE_DAYS = 1,
    AUTHORITY_DAYS = 3650,
    LEAF_DAYS = 30,
    SERIAL_BITS = 127
};

struct extension {
    int nid;
    const char *value;
};

static EVP_PKEY *authority_key, *leaf_key;
static X509 *authority;
static SSL_CTX *context;

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX subjects = { 0 };
    X509V3_set_ctx(&subjects, issuer, certificate, NULL, NULL, 0);
    for (bool is_added; extensions->value; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_nconf_nid(NULL, &subjects, extensions->nid, extensions->value);
        is_added = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
        if (!is_added)
            return false;
    }
    return true;
}

static X509 *issue(EVP_PKEY *key, const char *name, int days, const struct extension *extensions)
{
    X509 *certificate = X509_new(), *issuer = authority ?: certificate;
    BIGNUM *serial = BN_new();
    bool is_made = certificate && serial && X509_set_version(certificate, X509_VERSION_3) &&
                   BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                   BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
                   X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATE_DAYS, 0, NULL) &&
                   X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
                   X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
                                              MBSTRING_ASC, (const uint8_t *)name, -1, -1, 0) &&
                   X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
                   X509_set_pubkey(certificate, key) &&
                   add_extensions(certificate, issuer, extensions) &&
                   X509_sign(certificate, authority_key, EVP_sha256());
    BN_free(serial);
    if (is_made)
        return certificate;
    X509_free(certificate);
    return NULL;
}

static int choose_protocol(SSL *tls, const uint8_t **chosen, uint8_t *len, const uint8_t *offered,
                           unsigned offered_len, void *unused)
{
    static const uint8_t ours[] = "\x08http/1.1\x08http/1.0";
    return SSL_select_next_proto((uint8_t **)chosen, len, ours, sizeof(ours) - 1, offered,
                                 offered_len) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

int certificates_prepare(struct error *err)
{
    if (!(leaf_key = EVP_EC_gen("P-256")) || !(context = SSL_CTX_new(TLS_server_method())))
        return fail(err, -EIO, "cannot prepare to serve TLS");

    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context,
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    return 0;
}

static bool encode_ca(struct buf *out)
{
    uint8_t *key = NULL;
    int key_len = i2d_PrivateKey(authority_key, &key);
    BIO *text = BIO_new(BIO_s_mem());
    BUF_MEM *pem;
    bool is_encoded =
        key_len > 0 && text && PEM_write_bio_X509(text, authority) && BIO_get_mem_ptr(text, &pem);
    if (is_encoded) {
        buf_add_field(out, (struct span){ (const char *)key, (size_t)key_len });
        buf_add_field(out, (struct span){ pem->data, pem->length });
    }
    OPENSSL_free(key);
    BIO_free(text);
    return is_encoded && !out->failed;
}

int certificates_create_ca(struct buf *report, struct error *err)
{
    static const struct extension extensions[] = {
        { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
        { NID_key_usage, "critical,keyCertSign" },
        { NID_subject_key_identifier, "hash" },
        { 0 },
    };
    /* A name of its own, so that an earlier one in a guest's trust store is not taken for it. */
    uint8_t random[8];
    char name[64] = "Cordon sandbox authority ";
    if (RAND_bytes(random, sizeof(random)) == 1) {
        hex_encode(name + strlen(name), random, sizeof(random));
        authority_key = EVP_EC_gen("P-256");
    }
    if (!authority_key || !(authority = issue(authority_key, name, AUTHORITY_DAYS, extensions)) ||
        !encode_ca(report))
        return fail(err, -EIO, "cannot create a certificate authority");
    return 0;
}

int certificates_restore_ca(struct span key, struct span certificate, struct error *err)
{
    const uint8_t *der = (const uint8_t *)key.data;
    BIO *text = BIO_new_mem_buf(certificate.data, (int)certificate.len);
    authority_key = d2i_PrivateKey(EVP_PKEY_EC, NULL, &der, (long)key.len);
    authority = text ? PEM_read_bio_X509(text, NULL, NULL, NULL) : NULL;
    BIO_free(text);
    if (!authority_key || !authority)
        return fail(err, -EIO, "cannot read the guest's certificate authority");
    return 0;
}

SSL *certificates_impersonate(const struct host *host)
{
    char subject[HOST_SIZE + 8];
    snprintf(subject, sizeof(subject), "%s:%s", host->is_address ? "IP" : "DNS", host->text);
    const struct extension extensions[] = {
        { NID_basic_constraints, "critical,CA:FALSE" },
        { NID_key_usage, "critical,digitalSignature" },
        { NID_ext_key_usage, "serverAuth" },
        { NID_authority_key_identifier, "keyid" },
        { NID_subject_alt_name, subject },
        { 0 },
    };
    X509 *leaf = issue(leaf_key, "Cordon gateway", LEAF_DAYS, extensions);
    SSL *tls = leaf ? SSL_new(context) : NULL;
    if (tls && SSL_use_cert_and_key(tls, leaf, leaf_key, NULL, 1) == 1)
        SSL_set_accept_state(tls);
    else
        SSL_free(take_pointer(&tls));
    X509_free(leaf);
    return tls;
}
