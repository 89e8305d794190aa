/* A token comes back from anyone, so nothing in it is read before it is authenticated. */
#include "script/token.h"

#include "base/base64.h"
#include "base/seal.h"

#include <errno.h>
#include <openssl/crypto.h>

#define SEALED_PREFIX "cdt1_"
#define HANDLE_PREFIX "cdh1_"

enum {
    PREFIX_LEN = SEAL_LABEL_LEN,
    EXPIRY_BYTES = 8,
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

size_t token_sealed_len(size_t ledger_len)
{
    return PREFIX_LEN +
           ((SEAL_SALT_BYTES + EXPIRY_BYTES + ledger_len + SEAL_TAG_BYTES) * 4 + 2) / 3;
}

static int spell(struct buf *token, const char *prefix, const struct buf *bytes, struct error *err)
{
    buf_add_str(token, prefix);
    base64_encode(token, buf_span(bytes), BASE64_URL);
    return token->failed || bytes->failed ? fail_memory(err) : 0;
}

int token_seal(struct buf *token, struct span secret, uint64_t expires_ms, struct span ledger,
               struct error *err)
{
    uint64_t expiry = htole64(expires_ms);
    auto_buf struct buf sealed = { 0 };
    if (!seal(&sealed, secret, SEALED_PREFIX,
              (struct span){ (const char *)&expiry, sizeof(expiry) }, ledger))
        return fail(err, -EIO, "OpenSSL could not encrypt the token");
    return spell(token, SEALED_PREFIX, &sealed, err);
}

static int unspell(struct buf *bytes, struct span token, size_t min_len, size_t max_len,
                   struct error *err)
{
    bool valid = base64_decode(bytes, span_skip(token, PREFIX_LEN), BASE64_URL);
    if (bytes->failed)
        return fail_memory(err);
    if (!valid || bytes->len < min_len || bytes->len > max_len)
        return fail(err, -EBADMSG,
                    "the token is damaged: it was cut short, or has stray characters");
    return 0;
}

int token_unseal(struct span token, const struct span *secrets, size_t secret_count,
                 struct buf *storage, uint64_t *expires_ms, struct span *ledger, struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc =
        unspell(&sealed, token, SEAL_SALT_BYTES + EXPIRY_BYTES + SEAL_TAG_BYTES, SIZE_MAX, err);
    if (rc < 0)
        return rc;
    size_t start = storage->len;
    for (size_t i = 0; i < secret_count; i++) {
        if (unseal(storage, secrets[i], SEALED_PREFIX, buf_span(&sealed))) {
            struct reader in = { span_skip(buf_span(storage), start) };
            read_u64(&in, expires_ms);
            *ledger = in.rest;
            return 0;
        }
        if (storage->failed)
            return fail_memory(err);
    }
    return fail(err, -EBADMSG, "the token was altered, or made with a different secret");
}

int handle_encode(struct buf *token, struct span key, const struct handle *handle,
                  struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    uint8_t tag[SEAL_MAC_BYTES];
    buf_add(&bytes, handle->run_id, sizeof(handle->run_id));
    buf_add_u32(&bytes, handle->pause);
    if (!seal_mac(key, HANDLE_PREFIX, buf_span(&bytes), tag))
        return fail(err, -EIO, "OpenSSL could not sign the token");
    buf_add(&bytes, tag, SEAL_TAG_BYTES);
    return spell(token, HANDLE_PREFIX, &bytes, err);
}

int handle_decode(struct span token, struct span key, struct handle *handle, struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    int rc = unspell(&bytes, token, HANDLE_BODY_BYTES + SEAL_TAG_BYTES,
                     HANDLE_BODY_BYTES + SEAL_TAG_BYTES, err);
    if (rc < 0)
        return rc;
    struct reader in = { { bytes.data, HANDLE_BODY_BYTES } };
    uint8_t tag[SEAL_MAC_BYTES];
    if (!seal_mac(key, HANDLE_PREFIX, in.rest, tag) ||
        CRYPTO_memcmp(tag, bytes.data + HANDLE_BODY_BYTES, SEAL_TAG_BYTES) != 0 ||
        !read_bytes(&in, handle->run_id, sizeof(handle->run_id)) || !read_u32(&in, &handle->pause))
        return fail(err, -EBADMSG, "the token was altered, or belongs to a different store");
    return 0;
}
