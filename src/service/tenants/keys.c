#include "service/tenants/keys.h"

#include "base/base64.h"
#include "base/reader.h"
#include "base/seal.h"
#include "base/text.h"
#include "base/time.h"
#include "service/context.h"
#include "service/tenants/tenants.h"

#include <openssl/sha.h>
#include <sys/random.h>

#define KEY_LABEL "cdk1_"
#define TOKEN_LABEL "cdy1_"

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

/* No key outlives the key that made it, or an admin's expiry would mean nothing. */
static uint64_t expiry_of(const struct key *key, const struct key *maker)
{
    uint64_t wanted_ms = key->lifetime_ms ? key->created_ms + key->lifetime_ms : NEVER;
    uint64_t end_ms = MIN(wanted_ms, maker->first_expires_ms ?: NEVER);
    return end_ms == NEVER ? 0 : end_ms;
}

static int generate(const struct caller *caller, struct key *key, struct buf *secret,
                    struct error *err)
{
    int rc = tenant_check_audit_room(caller, err);
    if (rc < 0)
        return rc;

    char random[KEY_BYTES];
    if (getentropy(random, sizeof(random)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    buf_add_str(secret, KEY_LABEL);
    base64_encode(secret, (struct span){ random, sizeof(random) }, BASE64_URL);
    if (secret->failed)
        return fail_memory(err);

    hash_secret(buf_span(secret), key->hash);
    key->created_ms = wall_ms();
    key->expires_ms = expiry_of(key, &caller->key);
    key->first_expires_ms = key->expires_ms;
    return object_id_new("key", key->id, err);
}

/* `found` is the result of looking the key up. */
static int check_key(int found, const struct key *key, struct error *err)
{
    if (found < 0)
        return found == ERR_NOT_FOUND ? ERR_UNAUTHORIZED : found;
    if (key->revoked_ms)
        return fail(err, ERR_UNAUTHORIZED, "the key has been revoked");
    if (key->expires_ms && key->expires_ms <= wall_ms())
        return fail(err, ERR_UNAUTHORIZED, "the key has expired");
    return 0;
}

/* In the transaction that stores a key, so that a key just revoked makes none. */
static int check_maker(const struct context *context, struct error *err)
{
    if (!context->caller->key.id[0])
        return 0;

    struct key maker;
    int found = key_row_find(context->store, NULL, context->caller->key.id, &maker, err);
    return check_key(found, &maker, err);
}

static int audit_key(const struct context *context, const char *action, const struct key *key,
                     struct error *err)
{
    struct audit_entry entry = { key->tenant, context->caller->actor, action, key->id, key->role };
    return audit_row_add(context->store, &entry, err);
}

static int store_key(const struct context *context, const struct key *key, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = check_maker(context, err);
    if (rc < 0)
        return rc;

    int is_new_tenant = tenant_ensure(context->store, key->tenant, err);
    if (is_new_tenant < 0)
        return is_new_tenant;

    rc = key_row_add(context->store, key, err);
    if (rc < 0)
        return rc;

    rc = audit_key(context, "key.create", key, err);
    if (rc < 0)
        return rc;

    rc = store_commit(&transaction, err);
    if (rc == 0 && is_new_tenant)
        tenant_announce_new(context, key->tenant);
    return rc;
}

int keys_create(struct service *service, const struct caller *caller, struct key *key,
                struct buf *secret, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_ADMINISTER, err);
    if (rc < 0)
        return rc;
    if (!role_named(key->role))
        return fail(err, ERR_INVALID, "a role is agent, approver or admin");
    if (key->lifetime_ms > MAX_KEY_LIFETIME_MS)
        return fail(err, ERR_INVALID, "a key expires in at most 3650 days, or never");
    if (caller_tenant(caller))
        COPY_TEXT(key->tenant, caller->tenant.name);

    rc = generate(caller, key, secret, err);
    if (rc < 0)
        return rc;
    return store_key(&context, key, err);
}

/* By its id, or by the key itself, which is all that the finder of a leak has. */
static int find_key(const struct context *context, const char *name, struct key *out,
                    struct error *err)
{
    const char *tenant = caller_tenant(context->caller);
    if (!span_starts(span_of(name), KEY_LABEL))
        return key_row_find(context->store, tenant, name, out, err);
    if (tenant)
        return fail(err, ERR_NOT_FOUND, "name a key by its id");

    char hash[DIGEST_SIZE];
    hash_secret(span_of(name), hash);
    return key_row_find_by_hash(context->store, hash, out, err);
}

static int store_rotation(const struct context *context, const struct key *old, uint64_t grace_ms,
                          const struct key *successor, struct error *err)
{
    struct audit_entry entry = { old->tenant, context->caller->actor, "key.rotate", old->id,
                                 successor->id };
    int rc = audit_row_add(context->store, &entry, err);
    if (rc < 0)
        return rc;

    rc = store_key(context, successor, err);
    if (rc < 0)
        return rc;
    return key_row_expire_by(context->store, old->id, wall_ms() + grace_ms, err);
}

int keys_rotate(struct service *service, const struct caller *caller, const char *id,
                uint64_t grace_ms, struct key *out, struct buf *secret, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_ADMINISTER, err);
    if (rc < 0)
        return rc;
    if (grace_ms > MAX_KEY_LIFETIME_MS)
        return fail(err, ERR_INVALID, "the grace is at most 3650 days");

    auto_transaction struct transaction transaction = { 0 };
    rc = store_begin(context.store, &transaction, err);
    if (rc < 0)
        return rc;

    struct key old;
    rc = find_key(&context, id, &old, err);
    if (rc < 0)
        return rc;
    if (old.revoked_ms)
        return fail(err, ERR_INVALID, "key %s has been revoked: create a new one", old.id);

    *out = old;
    rc = generate(caller, out, secret, err);
    if (rc < 0)
        return rc;

    rc = store_rotation(&context, &old, grace_ms, out, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

int keys_revoke(struct service *service, const struct caller *caller, const char *id,
                struct key *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_ADMINISTER, err);
    if (rc < 0)
        return rc;

    auto_transaction struct transaction transaction = { 0 };
    rc = store_begin(context.store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = find_key(&context, id, out, err);
    if (rc < 0)
        return rc;

    uint64_t now_ms = wall_ms();
    rc = key_row_revoke(context.store, out->id, now_ms, err);
    if (rc <= 0)
        return rc;
    out->revoked_ms = now_ms;

    rc = audit_key(&context, "key.revoke", out, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

int keys_list(struct service *service, const struct caller *caller, const char *tenant,
              struct buf *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_ADMINISTER, err);
    if (rc < 0)
        return rc;

    rc = tenant ? tenant_row_find(context.store, tenant, &(struct tenant){ 0 }, err) : 0;
    if (rc < 0)
        return rc;
    return key_rows_list(context.store, caller_tenant(caller) ?: tenant, out, err);
}

static int identify(const struct context *context, const struct key *key, struct caller *out,
                    struct error *err)
{
    int rc = tenant_row_find(context->store, key->tenant, &out->tenant, err);
    if (rc < 0)
        return rc;

    out->key = *key;
    if (out->tenant.suspended_ms)
        return fail(err, ERR_SUSPENDED, "the operator has suspended this tenant");

    rc = audit_rows_measure(context->store, key->tenant, &out->audit_bytes, err);
    if (rc < 0)
        return rc;

    out->role = role_named(key->role);
    snprintf(out->actor, sizeof(out->actor), key->label[0] ? "%s (%s)" : "%s%s", key->label,
             key->id);
    return 0;
}

int keys_authenticate(struct service *service, struct span secret, struct caller *out,
                      struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_transaction struct transaction reading = store_begin_reading(context.store);
    char hash[DIGEST_SIZE];
    struct key key;
    hash_secret(secret, hash);
    int found = key_row_find_by_hash(context.store, hash, &key, err);
    if (found >= 0)
        out->key = key;
    rc = check_key(found, &key, err);
    if (rc < 0)
        return rc;
    return identify(&context, &key, out, err);
}

int keys_recheck(struct service *service, const char *id, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    struct key key;
    rc = check_key(key_row_find(context.store, NULL, id, &key, err), &key, err);
    if (rc < 0)
        return rc;
    return identify(&context, &key, &(struct caller){ 0 }, err);
}

int keys_issue_token(struct service *service, const struct caller *caller, const char *purpose,
                     uint64_t lifetime_ms, struct buf *token, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf claims = { 0 };
    auto_buf struct buf sealed = { 0 };
    buf_add_u64(&claims, wall_ms() + lifetime_ms);
    buf_add_field(&claims, span_of(purpose));
    if (claims.failed || !seal(&sealed, store_handle_key(context.store), TOKEN_LABEL,
                               buf_span(&claims), span_of(caller->key.id)))
        return fail(err, ERR_INTERNAL, "cannot make a token");
    buf_add_str(token, TOKEN_LABEL);
    base64_encode(token, buf_span(&sealed), BASE64_URL);
    return token->failed ? fail_memory(err) : 0;
}

int keys_authenticate_token(struct service *service, struct span token, const char *purpose,
                            struct caller *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf sealed = { 0 };
    auto_buf struct buf claims = { 0 };
    bool is_ours = span_starts(token, TOKEN_LABEL) &&
                   base64_decode(&sealed, span_skip(token, strlen(TOKEN_LABEL)), BASE64_URL) &&
                   unseal(&claims, store_handle_key(context.store), TOKEN_LABEL, buf_span(&sealed));
    struct reader in = { buf_span(&claims) };
    struct span given_purpose;
    uint64_t expires_ms;
    if (!is_ours || !read_u64(&in, &expires_ms) || !read_field(&in, &given_purpose) ||
        expires_ms <= wall_ms() || !span_is(given_purpose, purpose))
        return fail(err, ERR_UNAUTHORIZED, "the token is not for this session, or has expired");

    struct key key;
    rc = check_key(key_row_find(context.store, NULL, in.rest.data, &key, err), &key, err);
    if (rc < 0)
        return rc;
    return identify(&context, &key, out, err);
}
