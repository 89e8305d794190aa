#include "server/sandboxes/settings.h"

#include "base/json.h"
#include "base/text.h"
#include "sandbox/sealed.h"

#include <inttypes.h>
#include <stdio.h>

#define USUAL_KEYS                                                                                 \
    "ports timeout resources persistent networkPolicy env tags snapshotExpiration "                \
    "keepLastSnapshots"

enum {
    MIB = 1024 * 1024,
    MIB_FOR_VCPU = 2048,
    MAX_ENVIRONMENT_BYTES = 256 * 1024,
    MAX_TAGS = 16,
    MAX_KEEP_COUNT = 1000
};

static const struct {
    const char *key, *reason;
} unsupported[] = {
    { "mounts", "there are no drives: use snapshots, or write files" },
    { "networkId", "there are no private networks: the operator lists private ranges" },
    { "region", "the only region is \"" REGION "\"" },
    { "failoverRegions", "the only region is \"" REGION "\"" },
    { "credentials", "use a rule of networkPolicy that sets a header" },
    { "expiryNotificationLeadTime", "no notice is sent before a timeout" },
    { "runtime", "give an image: the default has Node and Python" },
};

static bool asks_nothing(const struct field *field)
{
    struct reader in = { field->json };
    bool is_empty = (json_accept(&in, '{') && json_accept(&in, '}')) ||
                    (json_accept(&in, '[') && json_accept(&in, ']'));
    return !field_is_set(field) || is_empty || span_is(field->json, "\"" REGION "\"");
}

/* The clients pass on whatever starts with two underscores, for Vercel's own use. */
static int check_key(struct request *r, struct span key, const struct field *value,
                     const char *more_keys)
{
    for (size_t i = 0; i < ARRAY_LEN(unsupported); i++)
        if (span_is(key, unsupported[i].key))
            return asks_nothing(value) ? 0
                                       : refuse(r, 400, "unsupported", "%s is not supported: %s",
                                                unsupported[i].key, unsupported[i].reason);
    if (text_among(key, USUAL_KEYS " projectId") || text_among(key, more_keys) ||
        span_starts(key, "__"))
        return 0;
    return field_refuse(value, &r->err, "is not a known key (here they are: %s " USUAL_KEYS ")",
                        more_keys);
}

static int read_ports(const struct field *field, char out[PORTS_SIZE], struct error *err)
{
    struct field rest = *field, item;
    int rc = field_check_array(field, err);
    if (field_is_set(field))
        out[0] = '\0';
    for (size_t count = 0; rc == 0 && field_next_item(&rest, &item); count++) {
        uint64_t port = 0;
        if (count == MAX_BOX_PORTS)
            return field_refuse(field, err, "has more than %d", MAX_BOX_PORTS);
        rc = field_require(&item, err) ?: field_number(&item, 1, UINT16_MAX, &port, err);
        if (rc == 0 && !ports_find(out, (uint32_t)port, &(uint32_t){ 0 }))
            snprintf(strchr(out, '\0'), sizeof("65535 "), "%u ", (uint16_t)port);
    }
    return rc;
}

static int read_resources(const struct field *field, const struct tenant *tenant,
                          struct sandbox_record *record, struct error *err)
{
    uint64_t vcpus = 0, mib = 0;
    int rc = field_check_object(field, "vcpus memory", err) ?: field_number(MEMBER(field, "vcpus"), 1, UINT16_MAX, &vcpus, err)
                 ?: field_number(MEMBER(field, "memory"), 1, UINT32_MAX, &mib, err);
    if (rc < 0 || !(vcpus || mib))
        return rc;
    record->vcpus = vcpus ?: record->vcpus;
    record->memory_bytes = (mib ?: vcpus * MIB_FOR_VCPU) * MIB;
    if (record->memory_bytes > tenant->max_memory_bytes)
        return field_refuse(field, err, "has more memory than the tenant's %" PRIu64 " MiB",
                            tenant->max_memory_bytes / MIB);
    /* Or a small one could claim every core, and no quota would count that. */
    if (record->vcpus > 1 && record->memory_bytes < record->vcpus * DEFAULT_MEMORY_BYTES)
        return field_refuse(field, err, "must have %" PRIu64 " MiB of memory for each vCPU",
                            DEFAULT_MEMORY_BYTES / MIB);
    return machine_check_size(record->vcpus, record->memory_bytes, record->disk_bytes, err);
}

int environment_read(const struct field *field, struct buf *out, struct error *err)
{
    auto_buf struct buf name = { 0 };
    struct field rest = *field, value;
    int rc = field_check_object(field, NULL, err);
    while (rc == 0 && field_next_member(&rest, &name, &value)) {
        if (!name.len || !text_is_plain(buf_span(&name)) || strchr(name.data, '='))
            return field_refuse(field, err, "has a name that no variable can have");
        buf_printf(out, "%s=", name.data);
        rc = field_require(&value, err) ?: field_text(&value, MAX_ENVIRONMENT_BYTES, out, err);
        buf_add_char(out, '\0');
    }
    return rc == 0 && out->failed ? fail(err, -ENOMEM, "out of memory") : rc;
}

static int read_environment(const struct field *field, struct secrets *secrets, struct error *err)
{
    if (!(secrets->has_environment = field_is_set(field)))
        return 0;
    buf_free(&secrets->environment.text);
    int rc = environment_read(field, &secrets->environment.text, err);
    return rc == 0 && secrets->environment.text.len > MAX_ENVIRONMENT_BYTES
               ? field_refuse(field, err, "exceeds %d bytes", MAX_ENVIRONMENT_BYTES)
               : rc;
}

static int read_tags(const struct field *field, struct box *box, struct error *err)
{
    auto_buf struct buf key = { 0 };
    auto_buf struct buf json = { 0 };
    struct field rest = *field, value;
    int rc = field_check_object(field, NULL, err);
    for (size_t count = 0; rc == 0 && field_next_member(&rest, &key, &value); count++) {
        auto_buf struct buf text = { 0 };
        if (count == MAX_TAGS || !key.len || !text_is_plain(buf_span(&key)) ||
            strchr(key.data, ':'))
            return field_refuse(field, err, "has up to %d keys, each of text without a colon",
                                MAX_TAGS);
        rc = field_require(&value, err) ?: field_text(&value, sizeof(box->tags), &text, err);
        buf_add_char(&json, count ? ',' : '{');
        json_add_string(&json, buf_span(&key));
        buf_add_char(&json, ':');
        json_add_string(&json, buf_span(&text));
    }
    buf_add_str(&json, json.len ? "}" : "");
    if (rc == 0 && (json.failed || json.len >= sizeof(box->tags)))
        return field_refuse(field, err, "exceeds %zu bytes", sizeof(box->tags) - 1);
    if (rc == 0 && field_is_set(field))
        memcpy(box->tags, buf_span(&json).data, json.len + 1);
    return rc;
}

/* Here null is not the same as absent: it keeps all again. */
static int read_keeping(const struct field *field, struct box *box, struct error *err)
{
    bool evicts = true;
    if (!field->json.len)
        return 0;
    box->keep_count = 0;
    box->kept_expiry_ms = box->expiry_ms;
    int rc = !field_is_set(field) ? 0
             : field_check_object(field, "count expiration deleteEvicted", err) ?: field_require(MEMBER(field, "count"), err)
                   ?: field_number(MEMBER(field, "count"), 1, MAX_KEEP_COUNT, &box->keep_count, err)
                   ?: field_number(MEMBER(field, "expiration"), 0, MAX_EXPIRY_MS, &box->kept_expiry_ms, err)
                   ?: field_flag(MEMBER(field, "deleteEvicted"), &evicts, err);
    box->evicts = evicts;
    return rc;
}

static int read_all(struct request *r, struct sandbox *it, struct secrets *secrets)
{
    struct error *err = &r->err;
    struct box *box = &it->box;
    bool is_persistent = box->is_persistent;
    int rc = read_ports(BODY(r, "ports"), box->ports, err)
                 ?: field_number(BODY(r, "timeout"), MIN_TIMEOUT_MS, r->tenant.max_lifetime_ms, &it->record.lifetime_ms, err)
                 ?: read_resources(BODY(r, "resources"), &r->tenant, &it->record, err)
                 ?: field_flag(BODY(r, "persistent"), &is_persistent, err)
                 ?: read_environment(BODY(r, "env"), secrets, err) ?: read_tags(BODY(r, "tags"), box, err)
                 ?: field_number(BODY(r, "snapshotExpiration"), 0, MAX_EXPIRY_MS, &box->expiry_ms, err)
                 ?: read_keeping(BODY(r, "keepLastSnapshots"), box, err);
    box->is_persistent = is_persistent;
    it->record.keep_snapshots = box->keep_count && box->evicts ? box->keep_count : INT32_MAX;
    it->record.snapshot_ttl_ms =
        (box->keep_count ? box->kept_expiry_ms : box->expiry_ms) ?: CENTURY_MS;
    secrets->has_policy = field_is_set(BODY(r, "networkPolicy"));
    return rc == 0 && secrets->has_policy
               ? policy_from_wire(r, BODY(r, "networkPolicy"), &secrets->policy)
               : rc;
}

int settings_read(struct request *r, const char *more_keys, struct sandbox *it,
                  struct secrets *secrets)
{
    auto_buf struct buf key = { 0 };
    struct field rest = { buf_span(&r->json) }, value;
    int rc = 0;
    while (rc == 0 && field_next_member(&rest, &key, &value))
        rc = check_key(r, buf_span(&key), &value, more_keys);
    return or_bad_request(r, rc ?: read_all(r, it, secrets));
}

void secrets_free(struct secrets *secrets)
{
    document_free(&secrets->policy);
    document_free(&secrets->environment);
}

int environment_store(const struct places *places, const char *box,
                      const struct document *environment, struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = document_seal(environment, &sealed, err);
    return rc ?: boxes_set_environment(places->store, box, buf_span(&sealed), err);
}

int environment_load(const struct places *places, const char *box, struct document *out,
                     struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = boxes_read_environment(places->store, box, &sealed, err);
    return rc ?: document_unseal(buf_span(&sealed), out, err);
}
