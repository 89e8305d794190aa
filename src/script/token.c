/*
 * A token comes back from anyone, so nothing in it is read before it is authenticated.
 *
 * Each sealed token has its own AES-256-GCM key, an HMAC of its prefix and a random salt under the
 * secret. A key is thus used once, which makes the fixed nonce safe however many tokens a secret
 * seals, and a token cannot pass for one of another version.
 */
#include "script/token.h"

#include "base/base64.h"

#include <errno.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#define SEALED_PREFIX "cdt1_"
#define HANDLE_PREFIX "cdh1_"

enum {
    PREFIX_LEN = 5,
    SALT_BYTES = 32,
    TAG_BYTES = 16,
    EXPIRY_BYTES = 8,
    MAC_BYTES = 32
};
enum {
    HANDLE_BODY_BYTES = RUN_ID_BYTES + 4
};

int token_kind_of(struct span token, struct error *err)
{
    if (span_starts(token, SEALED_PREFIX))
        return TOKEN_SEALED;
    if (span_starts(token, HANDLE_PREFIX))
        return TOKEN_HANDLE;
    if (span_starts(token, "cdt") || span_starts(token, "cdh"))
        return fail(err, -EBADMSG, "the token is damaged, or from a later version of Cordon");
    return fail(err, -EBADMSG,
                "that is not a continuation token, which starts with " HANDLE_PREFIX
                " or " SEALED_PREFIX);
}

static bool mac(struct span key, const char *prefix, struct span body, uint8_t out[MAC_BYTES])
{
    uint8_t input[PREFIX_LEN + SALT_BYTES];
    memcpy(mempcpy(input, prefix, PREFIX_LEN), body.data, body.len);
    return key.len <= INT_MAX &&
           HMAC(EVP_sha256(), key.data, (int)key.len, input, PREFIX_LEN + body.len, out, NULL);
}

static void cipher_free(EVP_CIPHER_CTX **cipher)
{
    EVP_CIPHER_CTX_free(*cipher);
}

/* `sealed` is the salt, the text and the tag. The text goes to `out`, which may be the text. */
static bool run_cipher(bool encrypt, struct span secret, char *sealed, size_t len, char *out)
{
    static const uint8_t nonce[12];
    uint8_t key[MAC_BYTES], *text = (uint8_t *)sealed + SALT_BYTES;
    size_t text_len = len - SALT_BYTES - TAG_BYTES;
    int written;
    auto_with(cipher_free) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool done = cipher && text_len <= INT_MAX &&
                mac(secret, SEALED_PREFIX, (struct span){ sealed, SALT_BYTES }, key) &&
                EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, nonce, encrypt) == 1 &&
                EVP_CipherUpdate(cipher, (uint8_t *)out, &written, text, (int)text_len) == 1 &&
                (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES,
                                                text + text_len) == 1) &&
                EVP_CipherFinal_ex(cipher, (uint8_t *)out + text_len, &written) == 1 &&
                (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES,
                                                 text + text_len) == 1);
    OPENSSL_cleanse(key, sizeof(key));
    return done;
}

size_t token_sealed_len(size_t ledger_len)
{
    return PREFIX_LEN + ((SALT_BYTES + EXPIRY_BYTES + ledger_len + TAG_BYTES) * 4 + 2) / 3;
}

static int spell(struct buf *token, const char *prefix, const struct buf *bytes, struct error *err)
{
    buf_add_str(token, prefix);
    base64_encode(token, buf_span(bytes), BASE64_URL);
    return token->failed || bytes->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

int token_seal(struct buf *token, struct span secret, uint64_t expires_ms, struct span ledger,
               struct error *err)
{
    uint8_t salt[SALT_BYTES];
    if (getentropy(salt, sizeof(salt)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    auto_buf struct buf sealed = { 0 };
    buf_add(&sealed, salt, sizeof(salt));
    buf_add_u64(&sealed, expires_ms);
    buf_add_span(&sealed, ledger);
    buf_add(&sealed, (char[TAG_BYTES]){ 0 }, TAG_BYTES);
    if (!sealed.failed &&
        !run_cipher(true, secret, sealed.data, sealed.len, sealed.data + SALT_BYTES))
        return fail(err, -EIO, "OpenSSL could not encrypt the token");
    return spell(token, SEALED_PREFIX, &sealed, err);
}

static int unspell(struct buf *bytes, struct span token, size_t min_len, size_t max_len,
                   struct error *err)
{
    bool valid = base64_decode(bytes, span_skip(token, PREFIX_LEN), BASE64_URL);
    if (bytes->failed)
        return fail(err, -ENOMEM, "out of memory");
    if (!valid || bytes->len < min_len || bytes->len > max_len)
        return fail(err, -EBADMSG,
                    "the token is damaged: it was cut short, or has stray characters");
    return 0;
}

int token_unseal(struct span token, const struct span *secrets, size_t secret_count,
                 struct buf *storage, uint64_t *expires_ms, struct span *ledger, struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = unspell(&sealed, token, SALT_BYTES + EXPIRY_BYTES + TAG_BYTES, SIZE_MAX, err);
    if (rc < 0)
        return rc;
    size_t len = sealed.len - SALT_BYTES - TAG_BYTES;
    char *plain = buf_reserve(storage, len);
    if (!plain)
        return fail(err, -ENOMEM, "out of memory");

    for (size_t i = 0; i < secret_count; i++) {
        struct reader in = { { plain, len } };
        if (run_cipher(false, secrets[i], sealed.data, sealed.len, plain) &&
            read_u64(&in, expires_ms)) {
            *ledger = in.rest;
            return 0;
        }
    }
    return fail(err, -EBADMSG, "the token was altered, or made with a different secret");
}

int handle_encode(struct buf *token, struct span key, const struct handle *handle,
                  struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    uint8_t tag[MAC_BYTES];
    buf_add(&bytes, handle->run_id, sizeof(handle->run_id));
    buf_add_u32(&bytes, handle->pause);
    if (!mac(key, HANDLE_PREFIX, buf_span(&bytes), tag))
        return fail(err, -EIO, "OpenSSL could not sign the token");
    buf_add(&bytes, tag, TAG_BYTES);
    return spell(token, HANDLE_PREFIX, &bytes, err);
}

int handle_decode(struct span token, struct span key, struct handle *handle, struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    int rc =
        unspell(&bytes, token, HANDLE_BODY_BYTES + TAG_BYTES, HANDLE_BODY_BYTES + TAG_BYTES, err);
    if (rc < 0)
        return rc;
    struct reader in = { { bytes.data, HANDLE_BODY_BYTES } };
    uint8_t tag[MAC_BYTES];
    if (!mac(key, HANDLE_PREFIX, in.rest, tag) ||
        CRYPTO_memcmp(tag, bytes.data + HANDLE_BODY_BYTES, TAG_BYTES) != 0 ||
        !read_bytes(&in, handle->run_id, sizeof(handle->run_id)) || !read_u32(&in, &handle->pause))
        return fail(err, -EBADMSG, "the token was altered, or belongs to a different store");
    return 0;
}
