#include "service/tenants/signing.h"

#include "base/base64.h"
#include "base/home.h"
#include "base/seal.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#define WEBHOOK_LABEL "cdw1_"

static int derive(const struct tenant *tenant, bool creates, uint8_t out[SEAL_MAC_BYTES],
                  struct error *err)
{
    char key[HOME_KEY_BYTES];
    int rc = home_read_key(creates, key, err);
    if (rc == 0 && !seal_mac((struct span){ key, sizeof(key) }, WEBHOOK_LABEL,
                             span_of(tenant->webhook_salt), out))
        return fail(err, ERR_INTERNAL, "cannot derive a key");
    return rc;
}

int webhook_secret(const struct tenant *tenant, struct buf *text, struct error *err)
{
    uint8_t key[SEAL_MAC_BYTES];
    int rc = derive(tenant, true, key, err);
    if (rc < 0)
        return rc;
    buf_add_str(text, "whsec_");
    base64_encode(text, (struct span){ (const char *)key, sizeof(key) }, BASE64_PADDED);
    return text->failed ? fail_memory(err) : 0;
}

int webhook_sign(const struct tenant *tenant, struct span message, struct buf *signature,
                 struct error *err)
{
    uint8_t key[SEAL_MAC_BYTES], mac[SHA256_DIGEST_LENGTH];
    int rc = derive(tenant, false, key, err);
    if (rc < 0)
        return rc;
    if (!HMAC(EVP_sha256(), key, sizeof(key), (const uint8_t *)message.data, message.len, mac,
              NULL))
        return fail(err, ERR_INTERNAL, "cannot sign");
    buf_add_str(signature, "v1,");
    base64_encode(signature, (struct span){ (const char *)mac, sizeof(mac) }, BASE64_PADDED);
    return signature->failed ? fail_memory(err) : 0;
}
