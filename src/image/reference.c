#include "image/reference.h"

#include "base/buf.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <regex.h>
#include <sys/stat.h>

#define DEFAULT_REGISTRY "docker.io"
#define DEFAULT_NAMESPACE "library/"

/* The grammar of the OCI distribution specification, and Docker's for the registry. */
#define HOST_LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
#define REGISTRY_PATTERN "^" HOST_LABEL "(\\." HOST_LABEL ")*(:[0-9]{1,5})?$"
#define COMPONENT "[a-z0-9]+((\\.|_|__|-+)[a-z0-9]+)*"
#define REPOSITORY_PATTERN "^" COMPONENT "(/" COMPONENT ")*$"
#define TAG_PATTERN "^[a-zA-Z0-9_][a-zA-Z0-9._-]*$"

enum {
    MAX_LOCATION_BYTES = 255,
    MAX_TAG_BYTES = 128
};

static const struct {
    const char *prefix;
    enum reference_kind kind;
} transports[] = {
    { "oci:", REFERENCE_LAYOUT },
    { "docker-archive:", REFERENCE_DOCKER_ARCHIVE },
    { "oci-archive:", REFERENCE_OCI_ARCHIVE },
};

bool is_reference(const char *text)
{
    return strpbrk(text, "/:@");
}

static bool matches(struct span text, const char *pattern)
{
    auto_free char *copy = span_copy(text);
    regex_t compiled;
    if (!copy || regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool is_match = regexec(&compiled, copy, 0, NULL, 0) == 0;
    regfree(&compiled);
    return is_match;
}

static int refuse(const char *text, const char *problem, struct error *err)
{
    return fail(err, ERR_INVALID, "\"%.200s\" is not an image reference: %s", text, problem);
}

/* The first component is a registry only if it could be nothing else. */
static struct span take_registry(struct span *rest)
{
    struct span after = *rest, first;
    bool has_more = span_cut(&after, '/', &first);
    bool is_host = memchr(first.data, '.', first.len) || memchr(first.data, ':', first.len) ||
                   span_is(first, "localhost");
    if (!has_more || !is_host)
        return span_of(DEFAULT_REGISTRY);

    *rest = after;
    return span_is(first, "index." DEFAULT_REGISTRY) ? span_of(DEFAULT_REGISTRY) : first;
}

static bool read_digest(struct span text, char out[DIGEST_SIZE])
{
    struct span algorithm;
    span_cut(&text, ':', &algorithm);
    snprintf(out, DIGEST_SIZE, "%.*s", SPAN_ARGS(text));
    return span_is(algorithm, "sha256") && text.len == DIGEST_SIZE - 1 && is_digest(out);
}

static int spell(struct reference *reference, const struct buf *text, struct error *err)
{
    if (text->failed)
        return fail_memory(err);
    if (text->len >= sizeof(reference->text))
        return refuse(text->data, "it is too long", err);
    COPY_TEXT(reference->text, text->data);
    return 0;
}

int reference_parse_registry(const char *text, struct reference *out, struct error *err)
{
    struct reference reference = { REFERENCE_REGISTRY };
    struct span digest = span_of(text), tag, repository;
    if (span_starts(digest, "docker://"))
        digest = span_skip(digest, strlen("docker://"));
    if (digest.len >= IMAGE_NAME_SIZE)
        return refuse(text, "it is too long", err);
    if (strstr(digest.data, "://"))
        return refuse(text, "leave out the scheme, as in registry.example/team/app:1.2", err);

    bool has_digest = span_cut(&digest, '@', &tag);
    struct span registry = take_registry(&tag);
    bool has_tag = span_cut(&tag, ':', &repository);
    if (!matches(registry, REGISTRY_PATTERN))
        return refuse(text, "its registry is not HOST or HOST:PORT", err);
    if (!matches(repository, REPOSITORY_PATTERN))
        return refuse(text, "a repository has lower-case letters and digits, joined by . _ - or /",
                      err);
    if (has_tag && (tag.len > MAX_TAG_BYTES || !matches(tag, TAG_PATTERN)))
        return refuse(text, "a tag has up to 128 letters, digits, and . _ or -", err);
    if (has_digest && !read_digest(digest, reference.digest))
        return refuse(text, "a digest is sha256: and 64 hex digits", err);

    bool is_official =
        span_is(registry, DEFAULT_REGISTRY) && !memchr(repository.data, '/', repository.len);
    auto_buf struct buf spelling = { 0 };
    buf_printf(&spelling, "%.*s/%s%.*s", SPAN_ARGS(registry), is_official ? DEFAULT_NAMESPACE : "",
               SPAN_ARGS(repository));
    if (spelling.len > MAX_LOCATION_BYTES)
        return refuse(text, "it is too long", err);
    COPY_SPAN(reference.location, buf_span(&spelling));

    /* Beside a digest, a tag is only a comment. */
    if (has_digest) {
        buf_printf(&spelling, "@sha256:%s", reference.digest);
    } else {
        COPY_SPAN(reference.tag, has_tag ? tag : span_of("latest"));
        buf_printf(&spelling, ":%s", reference.tag);
    }
    int rc = spell(&reference, &spelling, err);
    if (rc == 0)
        *out = reference;
    return rc;
}

static int parse_path(struct span path, struct span tag, const char *prefix,
                      enum reference_kind kind, struct reference *out, struct error *err)
{
    auto_free char *given = span_copy(path);
    auto_free char *absolute = given ? realpath(given, NULL) : NULL;
    if (!absolute)
        return fail(err, ERR_INVALID, "cannot open the image %.*s: %s", SPAN_ARGS(path),
                    strerror(errno));

    struct reference reference = { kind };
    COPY_TEXT(reference.location, absolute);
    COPY_SPAN(reference.tag, tag);
    auto_buf struct buf spelling = { 0 };
    buf_printf(&spelling, "%s%s%s%.*s", prefix, absolute, tag.len ? ":" : "", SPAN_ARGS(tag));
    if (!text_is_plain(buf_span(&spelling)))
        return fail(err, ERR_INVALID, "the path of an image must be UTF-8");

    int rc = spell(&reference, &spelling, err);
    if (rc == 0)
        *out = reference;
    return rc;
}

int reference_parse(const char *text, struct reference *out, struct error *err)
{
    struct span rest = span_of(text), path;
    if (span_starts(rest, "/") || span_starts(rest, "./") || span_starts(rest, "../"))
        return parse_path(rest, span_of(""), "", REFERENCE_PATH, out, err);

    for (size_t i = 0; i < ARRAY_LEN(transports); i++) {
        if (!span_starts(rest, transports[i].prefix))
            continue;
        rest = span_skip(rest, strlen(transports[i].prefix));
        span_cut(&rest, ':', &path);
        return parse_path(path, rest, transports[i].prefix, transports[i].kind, out, err);
    }

    /* A registry is never asked for what looks like the name of a private file. */
    const char *extension = strrchr(text, '.');
    if (!strchr(text, ':') && text_among(span_of(extension), ".tar .tgz .gz .zst"))
        return parse_path(rest, span_of(""), "", REFERENCE_PATH, out, err);
    return reference_parse_registry(text, out, err);
}

bool reference_is_loopback(const struct reference *reference)
{
    char host[IMAGE_NAME_SIZE];
    struct in_addr address;
    snprintf(host, sizeof(host), "%.*s", (int)strcspn(reference->location, ":/"),
             reference->location);
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return strcmp(host, "localhost") == 0;
}
