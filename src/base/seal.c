/*
 * Each sealed text has its own AES-256-GCM key, an HMAC of its label and a random salt under the
 * secret. A key is thus used once, which makes the fixed nonce safe however much a secret seals,
 * and a text cannot pass for one of another format.
 */
#include "base/seal.h"

#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>

bool seal_mac(struct span secret, const char *label, struct span body, uint8_t out[SEAL_MAC_BYTES])
{
    uint8_t input[SEAL_LABEL_LEN + SEAL_SALT_BYTES];
    if (secret.len > INT_MAX || body.len > SEAL_SALT_BYTES)
        return false;
    memcpy(mempcpy(input, label, SEAL_LABEL_LEN), body.data, body.len);
    return HMAC(EVP_sha256(), secret.data, (int)secret.len, input, SEAL_LABEL_LEN + body.len, out,
                NULL);
}

static void cipher_free(EVP_CIPHER_CTX **cipher)
{
    EVP_CIPHER_CTX_free(*cipher);
}

/* The text goes to `out`, which may be its own place. To encrypt, it writes the tag too. */
static bool run_cipher(bool encrypt, struct span secret, const char *label, struct span sealed,
                       char *out)
{
    static const uint8_t nonce[12];
    uint8_t key[SEAL_MAC_BYTES], *text = (uint8_t *)sealed.data + SEAL_SALT_BYTES;
    size_t len = sealed.len - SEAL_SALT_BYTES - SEAL_TAG_BYTES;
    int written;
    auto_with(cipher_free) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool done = cipher && len <= INT_MAX &&
                seal_mac(secret, label, (struct span){ sealed.data, SEAL_SALT_BYTES }, key) &&
                EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, nonce, encrypt) == 1 &&
                EVP_CipherUpdate(cipher, (uint8_t *)out, &written, text, (int)len) == 1 &&
                (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, SEAL_TAG_BYTES,
                                                text + len) == 1) &&
                EVP_CipherFinal_ex(cipher, (uint8_t *)out + len, &written) == 1 &&
                (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, SEAL_TAG_BYTES,
                                                 text + len) == 1);
    OPENSSL_cleanse(key, sizeof(key));
    return done;
}

bool seal(struct buf *out, struct span secret, const char *label, struct span first,
          struct span second)
{
    uint8_t salt[SEAL_SALT_BYTES];
    size_t start = out->len;
    if (getentropy(salt, sizeof(salt)) < 0)
        return false;
    buf_add(out, salt, sizeof(salt));
    buf_add_span(out, first);
    buf_add_span(out, second);
    buf_add(out, (char[SEAL_TAG_BYTES]){ 0 }, SEAL_TAG_BYTES);
    return out->failed || run_cipher(true, secret, label, span_skip(buf_span(out), start),
                                     out->data + start + SEAL_SALT_BYTES);
}

bool unseal(struct buf *out, struct span secret, const char *label, struct span sealed)
{
    if (sealed.len < SEAL_SALT_BYTES + SEAL_TAG_BYTES)
        return false;
    size_t len = sealed.len - SEAL_SALT_BYTES - SEAL_TAG_BYTES;
    char *room = buf_reserve(out, len);
    bool is_authentic = room && run_cipher(false, secret, label, sealed, room);
    if (room)
        buf_commit(out, is_authentic ? len : 0);
    return is_authentic;
}
