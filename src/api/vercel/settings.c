#include "api/vercel/settings.h"

#include "api/vercel/images.h"
#include "base/json.h"
#include "base/text.h"

#define ABSENT UINT64_MAX

enum {
    MIB = 1024 * 1024,
    MIB_FOR_VCPU = 2048,
    MIN_TIMEOUT_MS = 1000,
    MAX_KEEP_COUNT = 1000,
    MAX_SOURCE_TEXT_BYTES = 4096
};

static const struct {
    const char *key, *reason;
} unsupported[] = {
    { "networkId", "there are no private networks: the operator lists private ranges" },
    { "region", "the only region is \"" REGION "\"" },
    { "failoverRegions", "the only region is \"" REGION "\"" },
    { "credentials", "use a rule of networkPolicy that sets a header" },
    { "expiryNotificationLeadTime", "no notice is sent before a timeout" },
};

static bool asks_nothing(const struct field *field)
{
    struct reader in = { field->json };
    bool is_empty = (json_accept(&in, '{') && json_accept(&in, '}')) ||
                    (json_accept(&in, '[') && json_accept(&in, ']'));
    return !field_is_set(field) || is_empty || span_is(field->json, "\"" REGION "\"");
}

/* For a key that the table lacks. That table is the row's detail. */
static int read_other(const struct field *value, const struct member *member, void *place,
                      struct error *err)
{
    auto_buf struct buf name = { 0 };
    field_add_key(value, &name);
    struct span key = buf_span(&name);
    for (size_t i = 0; i < ARRAY_LEN(unsupported); i++) {
        if (!span_is(key, unsupported[i].key))
            continue;
        if (asks_nothing(value))
            return 0;
        return fail(err, ERR_UNSUPPORTED, "%s is not supported: %s", unsupported[i].key,
                    unsupported[i].reason);
    }

    /* The clients pass on whatever starts with two underscores, for Vercel's own use. */
    if (span_is(key, "projectId") || span_starts(key, "__"))
        return 0;
    return members_refuse_unknown(value, member->detail, err);
}

/* Each reader below has the whole of the settings for its place. */

static int read_name(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    struct sandbox_settings *out = place;
    out->spec.name = out->name;
    int rc = field_copy(value, out->name, sizeof(out->name), err);
    if (rc == 0 && text_among(span_of(out->name), "sessions snapshots drives"))
        return field_refuse(value, err, "must be none of sessions, snapshots and drives");
    return rc;
}

static int read_image(const struct field *value, const struct member *member, void *place,
                      struct error *err)
{
    struct sandbox_settings *out = place;
    int rc = field_copy(value, out->image, sizeof(out->image), err);
    if (rc < 0)
        return rc;
    return image_for_name(out->image, &out->spec.image, err);
}

static int read_runtime(const struct field *value, const struct member *member, void *place,
                        struct error *err)
{
    struct sandbox_settings *out = place;
    int rc = field_copy(value, out->runtime, sizeof(out->runtime), err);
    if (rc < 0)
        return rc;
    return image_for_runtime(out->runtime, &out->spec.image, err);
}

static int read_snapshot(const struct field *value, const struct member *member, void *place,
                         struct error *err)
{
    struct sandbox_settings *out = place;
    out->spec.snapshot = out->snapshot;
    return field_copy(value, out->snapshot, sizeof(out->snapshot), err);
}

static int read_ports(const struct field *value, const struct member *member, void *place,
                      struct error *err)
{
    struct sandbox_settings *out = place;
    out->spec.ports = &out->ports;
    return field_ports(value, &out->ports, err);
}

static int read_mount(const struct field *value, struct volume_mount *out, struct error *err)
{
    struct drive_mount {
        char drive[sizeof(out->volume)];
        int mode;
    } mount = { 0 };
    static const struct member members[] = {
        { "drive", CHARS_AT(struct drive_mount, drive), .is_required = true },
        { "mode", CHOICE_AT(struct drive_mount, mode, 0, "read-write read-only snapshot") },
        { 0 },
    };
    int rc = members_read(value, members, &mount, err);
    COPY_TEXT(out->volume, mount.drive);
    out->is_read_only = mount.mode != 0;
    return rc;
}

static int read_mounts(const struct field *value, const struct member *member, void *place,
                       struct error *err)
{
    struct sandbox_settings *out = place;
    out->spec.mounts = &out->mounts;
    return field_mounts(value, read_mount, &out->mounts, err);
}

static int read_resources(const struct field *value, const struct member *member, void *place,
                          struct error *err)
{
    struct resources {
        uint64_t vcpus, mib;
    } resources = { 0 };
    static const struct member members[] = {
        { "vcpus", NUMBER_AT(struct resources, vcpus, 1, UINT16_MAX) },
        { "memory", NUMBER_AT(struct resources, mib, 1, UINT32_MAX) },
        { 0 },
    };
    struct sandbox_settings *out = place;
    int rc = members_read(value, members, &resources, err);
    out->spec.vcpus = resources.vcpus;
    out->spec.memory_bytes = (resources.mib ?: resources.vcpus * MIB_FOR_VCPU) * MIB;
    return rc;
}

static int read_persistence(const struct field *value, const struct member *member, void *place,
                            struct error *err)
{
    struct sandbox_settings *out = place;
    out->spec.is_persistent = &out->is_persistent;
    return field_flag(value, &out->is_persistent, err);
}

static int read_policy(const struct field *value, const struct member *member, void *place,
                       struct error *err)
{
    struct sandbox_settings *out = place;
    out->spec.policy = &out->policy;
    return policy_decode(value, &out->policy, err);
}

static int read_environment(const struct field *value, const struct member *member, void *place,
                            struct error *err)
{
    struct sandbox_settings *out = place;
    out->spec.environment = &out->environment;
    return member_read_variables(value, member, &out->environment, err);
}

static int read_tags(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    struct sandbox_settings *out = place;
    auto_buf struct buf key = { 0 };
    struct field rest = *value, item;
    out->spec.tags = &out->tags;
    int rc = field_check_object(value, NULL, err);
    while (rc == 0 && field_next_member(&rest, &key, &item)) {
        if (!text_is_plain(buf_span(&key)))
            return field_refuse(value, err, "has a key that is not text");
        strings_add(&out->tags, buf_span(&key).data);

        rc = field_require(&item, err);
        if (rc == 0)
            rc = field_text(&item, TAGS_SIZE, &out->tags, err);
        buf_add_char(&out->tags, '\0');
    }
    return out->tags.failed ? fail_memory(err) : rc;
}

/* Here null is not the same as absent: it keeps all again. */
static int read_retention(const struct field *value, const struct member *member, void *place,
                          struct error *err)
{
    static const struct member members[] = {
        { "count", NUMBER_AT(struct sandbox_settings, retention.count, 1, MAX_KEEP_COUNT),
          .is_required = true },
        { "expiration", NUMBER_AT(struct sandbox_settings, kept_expiry_ms, 0, MAX_EXPIRY_MS) },
        { "deleteEvicted", FLAG_AT(struct sandbox_settings, retention.evicts) },
        { 0 },
    };
    struct sandbox_settings *out = place;
    out->spec.retention = &out->retention;
    out->retention.evicts = true;
    out->kept_expiry_ms = ABSENT;
    int rc = field_is_set(value) ? members_read(value, members, out, err) : 0;
    if (out->kept_expiry_ms != ABSENT)
        out->retention.expiry_ms = &out->kept_expiry_ms;
    return rc;
}

enum source_type {
    SOURCE_GIT,
    SOURCE_TARBALL,
    SOURCE_SNAPSHOT
};

static int skip(const struct field *value, const struct member *member, void *place,
                struct error *err)
{
    return 0;
}

static const struct member git_members[] = {
    { "type", skip },
    { "url", TEXT_AT(struct sandbox_settings, url, MAX_SOURCE_TEXT_BYTES), .is_required = true },
    { "username", TEXT_AT(struct sandbox_settings, username, MAX_SOURCE_TEXT_BYTES) },
    { "password", TEXT_AT(struct sandbox_settings, password, MAX_SOURCE_TEXT_BYTES) },
    { "depth", NUMBER_AT(struct sandbox_settings, source.depth, 1, INT32_MAX) },
    { "revision", TEXT_AT(struct sandbox_settings, revision, MAX_SOURCE_TEXT_BYTES) },
    { 0 },
};

static const struct member tarball_members[] = {
    { "type", skip },
    { "url", TEXT_AT(struct sandbox_settings, url, MAX_SOURCE_TEXT_BYTES), .is_required = true },
    { 0 },
};

static const struct member snapshot_members[] = {
    { "type", skip },
    { "snapshotId", read_snapshot, .is_required = true },
    { 0 },
};

static int read_source(const struct field *value, const struct member *member, void *place,
                       struct error *err)
{
    static const struct member type_members[] = {
        { "type", member_read_choice, .detail = "git tarball snapshot", .is_required = true },
        { 0 },
    };
    static const struct member *const members[] = { git_members, tarball_members,
                                                    snapshot_members };
    struct sandbox_settings *out = place;
    int type = 0;
    int rc = members_read_known(value, type_members, &type, err);
    if (rc < 0)
        return rc;

    rc = members_read(value, members[type], out, err);
    if (rc < 0 || type == SOURCE_SNAPSHOT)
        return rc;

    out->spec.source = &out->source;
    out->source.is_git = type == SOURCE_GIT;
    out->source.url = buf_span(&out->url);
    out->source.revision = buf_span(&out->revision);
    if (!field_is_set(MEMBER(value, "username")) && !field_is_set(MEMBER(value, "password")))
        return 0;

    buf_printf(&out->username, ":%s", buf_span(&out->password).data);
    out->credentials = buf_span(&out->username);
    out->source.credentials = &out->credentials;
    return out->username.failed ? fail_memory(err) : 0;
}

/* Each route takes some of these. */
static const struct member route_members[] = {
    { "name", read_name },
    { "image", read_image },
    { "runtime", read_runtime },
    /* From @cordon/sdk/vercel, for the clients that would drop the one above. */
    { "__runtime", read_runtime },
    { "__interactive", FLAG_AT(struct sandbox_settings, is_interactive) },
    { "source", read_source },
    { "currentSnapshotId", read_snapshot },
};

static const struct member usual_members[] = {
    { "ports", read_ports },
    { "timeout", NUMBER_AT(struct sandbox_settings, spec.lifetime_ms, MIN_TIMEOUT_MS, CENTURY_MS) },
    { "resources", read_resources },
    { "persistent", read_persistence },
    { "networkPolicy", read_policy },
    { "env", read_environment, .max = MAX_ENVIRONMENT_BYTES },
    { "tags", read_tags },
    { "snapshotExpiration",
      NUMBER_AT(struct sandbox_settings, snapshot_expiry_ms, 0, MAX_EXPIRY_MS) },
    { "keepLastSnapshots", read_retention, .takes_null = true },
    { "mounts", read_mounts },
};

int settings_read(struct request *r, const char *more_keys, struct sandbox_settings *out)
{
    int rc = request_read_json(r, MAX_SETTINGS_BYTES);
    if (rc < 0)
        return rc;

    struct member members[ARRAY_LEN(route_members) + ARRAY_LEN(usual_members) + 1], *end = members;
    for (size_t i = 0; i < ARRAY_LEN(route_members); i++)
        if (text_among(span_of(route_members[i].key), more_keys))
            *end++ = route_members[i];
    end = mempcpy(end, usual_members, sizeof(usual_members));
    *end = (struct member){ .read = read_other, .detail = members };

    out->snapshot_expiry_ms = ABSENT;
    out->source.wait = request_await;
    out->source.wait_data = r;
    rc = members_read(REQUEST_BODY(r), members, out, &r->err);
    if (rc < 0)
        return rc;
    if (out->image[0] && out->runtime[0])
        return fail(&r->err, ERR_INVALID, "give either runtime or image");

    if (out->snapshot_expiry_ms != ABSENT)
        out->spec.snapshot_expiry_ms = &out->snapshot_expiry_ms;
    return 0;
}

void settings_free(struct sandbox_settings *settings)
{
    struct buf *buffers[] = { &settings->ports,    &settings->tags,     &settings->environment,
                              &settings->url,      &settings->revision, &settings->username,
                              &settings->password, &settings->mounts };
    for (size_t i = 0; i < ARRAY_LEN(buffers); i++)
        buf_free(buffers[i]);
    document_free(&settings->policy);
}
