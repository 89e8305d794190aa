#include "tenancy/keys.h"

#include "base/base64.h"
#include "base/home.h"
#include "base/seal.h"
#include "base/text.h"
#include "base/time.h"

#include <errno.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sys/random.h>

#define KEY_LABEL "cdk1_"
#define WEBHOOK_LABEL "cdw1_"

enum {
    KEY_BYTES = 32
};

/* It is random and long, so a slow hash would add nothing. */
static void hash_secret(struct span secret, char out[DIGEST_SIZE])
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)secret.data, secret.len, digest))
        abort();
    hex_encode(out, digest, sizeof(digest));
}

struct change {
    const struct key *key;
    const char *actor;
};

static int record_change(struct cordon_store *store, void *data, struct error *err)
{
    const struct change *change = data;
    const struct key *key = change->key;
    struct tenant tenant;
    int rc = tenants_find(store, key->tenant, &tenant, err);
    if (rc == -ENOENT) {
        tenant = tenant_new(key->tenant);
        rc = tenants_put(store, &tenant, err);
    }
    struct audit_entry entry = { key->tenant, change->actor,
                                 key->revoked_ms ? "key.revoke" : "key.create", key->id,
                                 key->role };
    return rc ?: keys_put(store, key, err) ?: audit_add(store, &entry, err);
}

int key_create(struct cordon_store *store, struct key *key, const char *actor, struct buf *secret,
               struct error *err)
{
    char random[KEY_BYTES];
    if (!text_among(span_of(key->role), KEY_ROLES))
        return fail(err, -EINVAL, "a role is agent, approver or admin");
    if (getentropy(random, sizeof(random)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    buf_add_str(secret, KEY_LABEL);
    base64_encode(secret, (struct span){ random, sizeof(random) }, BASE64_URL);
    if (secret->failed)
        return fail(err, -ENOMEM, "out of memory");
    hash_secret(buf_span(secret), key->hash);
    key->created_ms = wall_ms();
    return object_id_new("key", key->id, err)
               ?: store_transact(store, record_change, &(struct change){ key, actor }, err);
}

int key_revoke(struct cordon_store *store, const char *tenant, const char *id, const char *actor,
               struct key *out, struct error *err)
{
    int rc = keys_find(store, tenant, id, out, err);
    if (rc < 0 || out->revoked_ms)
        return rc;
    out->revoked_ms = wall_ms();
    return store_transact(store, record_change, &(struct change){ out, actor }, err);
}

int key_authenticate(struct cordon_store *store, struct span secret, struct key *out,
                     struct error *err)
{
    char hash[DIGEST_SIZE];
    struct key key;
    hash_secret(secret, hash);
    int rc = keys_find_by_hash(store, hash, &key, err);
    if (rc == 0 && key.revoked_ms)
        return fail(err, -ENOENT, "the key has been revoked");
    if (rc == 0)
        *out = key;
    return rc;
}

static int derive(const struct tenant *tenant, bool creates, uint8_t out[SEAL_MAC_BYTES],
                  struct error *err)
{
    char key[HOME_KEY_BYTES];
    int rc = home_read_key(creates, key, err);
    if (rc == 0 && !seal_mac((struct span){ key, sizeof(key) }, WEBHOOK_LABEL,
                             span_of(tenant->webhook_salt), out))
        return fail(err, -EIO, "cannot derive a key");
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
    return text->failed ? fail(err, -ENOMEM, "out of memory") : 0;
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
        return fail(err, -EIO, "cannot sign");
    buf_add_str(signature, "v1,");
    base64_encode(signature, (struct span){ (const char *)mac, sizeof(mac) }, BASE64_PADDED);
    return signature->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}
