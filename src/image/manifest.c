#include "image/manifest.h"

#include "base/members.h"
#include "base/value_check.h"
#include "image/limits.h"
#include "protocol/agent.h"

#include <inttypes.h>

#define DIGEST_PREFIX "sha256:"
#define GUEST_OS "linux"
#define GUEST_ARCHITECTURE "amd64"

enum {
    MAX_DEPTH = 32,
    MAX_USER_BYTES = 256
};

struct platform {
    char os[32], architecture[32], variant[32];
};

static const struct member platform_members[] = {
    { "os", CHARS_AT(struct platform, os) },
    { "architecture", CHARS_AT(struct platform, architecture) },
    { "variant", CHARS_AT(struct platform, variant) },
    { 0 },
};

/* One that says nothing could be for any. */
static bool suits_guest(const struct platform *platform)
{
    return (!platform->os[0] || strcmp(platform->os, GUEST_OS) == 0) &&
           (!platform->architecture[0] || strcmp(platform->architecture, GUEST_ARCHITECTURE) == 0);
}

/* An entry that names the guest's platform beats one for newer processors, or for any platform. */
static int rank_for_guest(const struct platform *platform)
{
    if (!suits_guest(platform))
        return 0;
    bool is_plain = !platform->variant[0] || strcmp(platform->variant, "v1") == 0;
    return platform->architecture[0] && is_plain ? 2 : 1;
}

static int refuse_platforms(const char *platforms, struct error *err)
{
    return fail(err, ERR_UNSUPPORTED,
                "it is for %.200s, and sandboxes run " GUEST_OS "/" GUEST_ARCHITECTURE, platforms);
}

static int check_document(struct span json, const char *kind, struct error *err)
{
    if (json.len > MAX_DOCUMENT_BYTES)
        return fail(err, ERR_TOO_LARGE, "its %s is over %d MiB", kind, MAX_DOCUMENT_BYTES >> 20);

    int rc = value_check_plain(json, MAX_DEPTH, err);
    if (rc == -EBADMSG)
        return fail(err, ERR_INVALID, "its %s is damaged: %s", kind, err->message);
    return rc;
}

static int read_descriptor(const struct field *object, struct descriptor *out, struct error *err)
{
    char text[256] = "";
    int rc = field_check_object(object, NULL, err);
    if (rc < 0)
        return rc;

    rc = field_copy(MEMBER(object, "digest"), text, sizeof(text), err);
    if (rc < 0)
        return rc;
    /* It becomes the name of a file. */
    if (!span_starts(span_of(text), DIGEST_PREFIX) || !is_digest(text + strlen(DIGEST_PREFIX)))
        return field_refuse(object, err, "must have a SHA-256 digest");

    *out = (struct descriptor){ 0 };
    COPY_TEXT(out->digest, text + strlen(DIGEST_PREFIX));
    return field_number(MEMBER(object, "size"), 0, INT64_MAX, &out->size_bytes, err);
}

void manifest_free(struct manifest *manifest)
{
    buf_free(&manifest->layers);
}

static int read_layers(struct field rest, struct buf *out, struct error *err)
{
    uint64_t total_bytes = 0;
    for (struct field item; field_next_item(&rest, &item);) {
        struct descriptor layer = { 0 };
        int rc = read_descriptor(&item, &layer, err);
        if (rc < 0)
            return rc;
        if (buf_count(out, struct descriptor) == MAX_LAYERS)
            return fail(err, ERR_TOO_LARGE, "it has more than %d layers", MAX_LAYERS);

        total_bytes += layer.size_bytes;
        if (total_bytes > MAX_DOWNLOAD_BYTES)
            return fail(err, ERR_TOO_LARGE, "its layers are over %" PRIu64 " GiB",
                        MAX_DOWNLOAD_BYTES >> 30);
        buf_add(out, &layer, sizeof(layer));
    }
    return out->failed ? fail_memory(err) : 0;
}

/* A registry also holds charts, signatures and models, under the same kind of manifest. */
static int check_is_image(const struct field *config, struct error *err)
{
    char type[256] = "";
    int rc = field_copy(MEMBER(config, "mediaType"), type, sizeof(type), err);
    if (rc < 0)
        return rc;
    if (strcmp(type, "application/vnd.oci.image.config.v1+json") != 0 &&
        strcmp(type, "application/vnd.docker.container.image.v1+json") != 0)
        return fail(err, ERR_UNSUPPORTED, "it is no container image, but \"%s\"", type);
    return 0;
}

int manifest_parse(struct span json, struct manifest *out, struct error *err)
{
    int rc = check_document(json, "manifest", err);
    if (rc < 0)
        return rc;

    struct field document = { json };
    struct field config = field_of(&document, "config");
    if (!field_is_object(&config))
        return fail(err, ERR_UNSUPPORTED, "its manifest is neither OCI's nor Docker's version 2");

    rc = check_is_image(&config, err);
    if (rc < 0)
        return rc;

    rc = read_descriptor(&config, &out->config, err);
    if (rc < 0)
        return rc;

    struct field layers = field_of(&document, "layers");
    rc = field_check_array(&layers, err);
    if (rc < 0)
        return rc;
    return read_layers(layers, &out->layers, err);
}

int index_find_entry(struct span json, struct descriptor *out, struct error *err)
{
    int rc = check_document(json, "manifest", err);
    if (rc < 0)
        return rc;

    struct field rest = field_of(&(struct field){ json }, "manifests");
    if (!field_is_array(&rest))
        return 0;

    int best_rank = 0;
    auto_buf struct buf others = { 0 };
    for (struct field entry; field_next_item(&rest, &entry);) {
        struct platform platform = { 0 };
        rc = members_read_known(MEMBER(&entry, "platform"), platform_members, &platform, err);
        if (rc < 0)
            return rc;
        if (rank_for_guest(&platform) > best_rank) {
            best_rank = rank_for_guest(&platform);
            rc = read_descriptor(&entry, out, err);
        }
        if (rc < 0)
            return rc;
        /* BuildKit lists its attestations so. */
        if (strcmp(platform.os, "unknown") != 0)
            buf_printf(&others, "%s%s/%s", others.len ? ", " : "", platform.os,
                       platform.architecture);
    }
    return best_rank ? 1 : refuse_platforms(others.len ? others.data : "no platform", err);
}

struct container {
    char user[MAX_USER_BYTES], folder[IMAGE_FOLDER_SIZE - 1];
    struct buf environment;
    struct field shell, triggers; /* Only for a Dockerfile that starts from it. */
    struct field labels;
    struct buf start, ready;
};

static const struct member label_members[] = {
    { START_LABEL, TEXT_AT(struct container, start, MAX_START_COMMAND_BYTES) },
    { READY_LABEL, TEXT_AT(struct container, ready, MAX_START_COMMAND_BYTES) },
    { 0 },
};

static const struct member container_members[] = {
    { "User", CHARS_AT(struct container, user) },
    { "WorkingDir", CHARS_AT(struct container, folder) },
    { "Shell", FIELD_AT(struct container, shell) },
    { "OnBuild", FIELD_AT(struct container, triggers) },
    { "Labels", FIELD_AT(struct container, labels) },
    { "Env", STRINGS_AT(struct container, environment, MAX_IMAGE_SETTINGS_BYTES) },
    { 0 },
};

/* As in a container, the user is root unless the image names another. */
static void add_settings(const struct container *container, struct buf *out)
{
    buf_printf(out, "user=%s%c", container->user[0] ? container->user : "0", '\0');
    struct span folder = span_of(container->folder);
    while (folder.len > 1 && folder.data[folder.len - 1] == '/')
        folder.len--;
    if (folder.len)
        buf_printf(out, "workdir=%s%.*s%c", span_starts(folder, "/") ? "" : "/", SPAN_ARGS(folder),
                   '\0');
    if (field_is_array(&container->shell))
        buf_printf(out, "shell=%.*s%c", SPAN_ARGS(container->shell.json), '\0');
    if (field_is_array(&container->triggers))
        buf_printf(out, "onbuild=%.*s%c", SPAN_ARGS(container->triggers.json), '\0');
    if (container->start.len)
        buf_printf(out, "start=%s%cready=%s%c", container->start.data, '\0',
                   buf_span(&container->ready).data, '\0');
    for (struct span rest = buf_span(&container->environment); rest.len;) {
        const char *variable = strings_next(&rest);
        if (variable[0] != '=' && strchr(variable, '='))
            buf_printf(out, "env=%s%c", variable, '\0');
    }
}

int config_parse(struct span json, struct buf *settings, struct error *err)
{
    int rc = check_document(json, "configuration", err);
    if (rc < 0)
        return rc;

    struct field document = { json };
    struct platform platform = { 0 };
    rc = members_read_known(&document, platform_members, &platform, err);
    if (rc < 0)
        return rc;
    if (!suits_guest(&platform)) {
        char name[sizeof(platform) + 1];
        snprintf(name, sizeof(name), "%s/%s", platform.os, platform.architecture);
        return refuse_platforms(name, err);
    }

    struct container container = { 0 };
    rc = members_read_known(MEMBER(&document, "config"), container_members, &container, err);
    if (rc == 0 && field_is_object(&container.labels))
        rc = members_read_known(&container.labels, label_members, &container, err);
    if (rc == 0)
        add_settings(&container, settings);
    buf_free(&container.environment);
    buf_free(&container.start);
    buf_free(&container.ready);
    if (rc < 0)
        return rc;
    if (settings->len > MAX_IMAGE_SETTINGS_BYTES)
        return fail(err, ERR_TOO_LARGE, "its environment is over %d KiB",
                    MAX_IMAGE_SETTINGS_BYTES >> 10);
    return settings->failed ? fail_memory(err) : 0;
}
