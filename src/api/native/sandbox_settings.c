/* What a client says of a sandbox when it creates, forks or updates one. */
#include "api/native/sandboxes.h"
#include "base/text.h"

#define SETTING(kind, ...) kind##_AT(struct native_settings, __VA_ARGS__)

/* Each reader below has the whole of the settings for its place. */

static int read_name(const struct field *value, const struct member *member, void *place,
                     struct error *err)
{
    struct native_settings *out = place;
    out->spec.name = out->name;
    return field_copy(value, out->name, sizeof(out->name), err);
}

static int read_environment(const struct field *value, const struct member *member, void *place,
                            struct error *err)
{
    struct native_settings *out = place;
    out->spec.environment = &out->environment;
    return member_read_variables(value, member, &out->environment, err);
}

static int read_ports(const struct field *value, const struct member *member, void *place,
                      struct error *err)
{
    struct native_settings *out = place;
    out->spec.ports = &out->ports;
    return field_ports(value, &out->ports, err);
}

static int read_pausing(const struct field *value, const struct member *member, void *place,
                        struct error *err)
{
    struct native_settings *out = place;
    out->spec.pauses = &out->pauses;
    return field_flag(value, &out->pauses, err);
}

static int read_mount(const struct field *value, struct volume_mount *out, struct error *err)
{
    static const struct member members[] = {
        { "name", CHARS_AT(struct volume_mount, volume), .is_required = true },
        { "readOnly", FLAG_AT(struct volume_mount, is_read_only) },
        { 0 },
    };
    if (field_is_string(value))
        return field_copy(value, out->volume, sizeof(out->volume), err);
    return members_read(value, members, out, err);
}

static int read_volumes(const struct field *value, const struct member *member, void *place,
                        struct error *err)
{
    struct native_settings *out = place;
    out->spec.mounts = &out->mounts;
    return field_mounts(value, read_mount, &out->mounts, err);
}

static int read_policy(const struct field *value, const struct member *member, void *place,
                       struct error *err)
{
    struct native_settings *out = place;
    out->spec.policy = &out->policy;
    buf_add_span(&out->policy.text, value->json);
    return 0;
}

static int read_allowed(const struct field *value, const struct member *member, void *place,
                        struct error *err)
{
    struct native_settings *out = place;
    out->spec.policy = &out->policy;
    return member_read_strings(value, member, &out->allowed, err);
}

/* Each route takes some of these. */
static const struct member route_members[] = {
    { "name", read_name },
    { "image", SETTING(CHARS, image) },
    { "snapshot", SETTING(CHARS, snapshot) },
    { "cpus", SETTING(NUMBER, spec.vcpus, 1, MAX_JSON_NUMBER) },
    { "memoryBytes", SETTING(NUMBER, spec.memory_bytes, 1, MAX_JSON_NUMBER) },
    { "diskBytes", SETTING(NUMBER, spec.disk_bytes, 1, MAX_JSON_NUMBER) },
    { "filesOnly", SETTING(FLAG, is_files_only) },
};

static const struct member usual_members[] = {
    { "lifetimeMs", SETTING(NUMBER, spec.lifetime_ms, 1, MAX_JSON_NUMBER) },
    { "idleMs", SETTING(NUMBER, spec.idle_ms, 1, CENTURY_MS) },
    { "env", read_environment, .max = MAX_ENVIRONMENT_BYTES },
    { "autoPause", read_pausing },
    { "ports", read_ports },
    { "volumes", read_volumes },
    { "allow", read_allowed, .max = MAX_SETTINGS_BYTES },
    { "policy", read_policy },
    { 0 },
};

/* Only the operator's policy can name files, and those start from this process's folder. */
static int complete_policy(struct request *r, struct native_settings *settings)
{
    struct document *policy = &settings->policy;
    if (caller_may(&r->caller, MAY_OPERATE)) {
        auto_free char *folder = getcwd(NULL, 0);
        buf_add_str(&policy->folder, folder ?: "/");
    }
    if (policy->text.failed || policy->folder.failed)
        return fail_memory(&r->err);

    int rc = 0;
    struct span hosts = buf_span(&settings->allowed);
    for (const char *host; rc == 0 && (host = strings_next(&hosts));)
        rc = document_allow(policy, host, &r->err);
    return rc;
}

int native_settings_read(struct request *r, const char *more_keys, struct native_settings *out)
{
    struct member members[ARRAY_LEN(route_members) + ARRAY_LEN(usual_members)], *end = members;
    for (size_t i = 0; i < ARRAY_LEN(route_members); i++)
        if (text_among(span_of(route_members[i].key), more_keys))
            *end++ = route_members[i];
    memcpy(end, usual_members, sizeof(usual_members));

    int rc = request_read_members(r, MAX_SETTINGS_BYTES, members, out);
    if (rc < 0)
        return rc;

    out->spec.image = out->image[0] ? out->image : NULL;
    out->spec.snapshot = out->snapshot[0] ? out->snapshot : NULL;
    return out->spec.policy ? complete_policy(r, out) : 0;
}

void native_settings_free(struct native_settings *settings)
{
    buf_free(&settings->environment);
    buf_free(&settings->ports);
    buf_free(&settings->allowed);
    buf_free(&settings->mounts);
    document_free(&settings->policy);
}
