/*
 * A repository or a tarball is fetched and unpacked by the guest, before anything of its tenant's
 * has run there. For that time its policy is the ceiling, and a password stays in the gateway.
 */
#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "sandbox/network.h"
#include "sandbox/session.h"
#include "server/sandboxes/settings.h"

enum {
    MAX_TEXT_BYTES = 4096,
    KEPT_ERROR_BYTES = 400,
    LOOK_EVERY_MS = 1000,
    FETCH_MS = 10 * 60 * 1000
};

/* A revision is a branch, a tag or a commit, and git has no one command for all three. */
static const char git_script[] =
    "export GIT_TERMINAL_PROMPT=0; url=$1 depth=${2:+--depth=$2} revision=$3\n"
    "if [ -z \"$revision\" ]; then exec git clone -q $depth -- \"$url\" .; fi\n"
    "if git clone -q $depth --branch=\"$revision\" -- \"$url\" . 2>/dev/null; then exit; fi\n"
    "if [ -n \"$depth\" ] && git init -q && git remote add origin \"$url\" &&\n"
    "    git fetch -q $depth origin \"$revision\"; then exec git checkout -q FETCH_HEAD; fi\n"
    "rm -rf .git && git clone -q -n -- \"$url\" . && git checkout -q --detach \"$revision\" --";

static const char tarball_script[] =
    "file=$(mktemp) && curl -fsSLg -o \"$file\" -- \"$1\" && tar -xf \"$file\" && rm \"$file\"";

struct location {
    struct buf url, credentials;
    struct authority authority;
};

static void location_free(struct location *location)
{
    buf_free(&location->url);
    buf_free(&location->credentials);
}

static int read_url(const struct field *field, struct location *out, struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = field_require(field, err) ?: field_text(field, MAX_TEXT_BYTES, &text, err);
    struct span url = buf_span(&text), host_text, port_text;
    if (rc < 0 || (!span_starts(url, "https://") && !span_starts(url, "http://")))
        return rc ?: field_refuse(field, err, "must start with https:// or http://");
    const char *start = strchr(url.data, '/') + 2, *end = start + strcspn(start, "/?#");
    const char *at = memrchr(start, '@', (size_t)(end - start)), *after = at ? at + 1 : start;
    struct host host;
    uint16_t port = 0;
    if (!authority_split((struct span){ after, (size_t)(end - after) }, &host_text, &port_text) ||
        !host_parse_written(host_text, &host) || (port_text.len && !port_parse(port_text, &port)))
        return field_refuse(field, err, "has no valid host");
    out->authority = authority_of(&host, port);
    buf_printf(&out->url, "%.*s%s", (int)(start - url.data), url.data, after);
    if (at)
        percent_decode(&out->credentials, (struct span){ start, (size_t)(at - start) }, false);
    buf_add_str(&out->credentials, at && !memchr(start, ':', (size_t)(at - start)) ? ":" : "");
    return 0;
}

static int read_credentials(const struct field *source, struct location *out, struct error *err)
{
    int rc = 0;
    if (field_is_set(MEMBER(source, "username")) || field_is_set(MEMBER(source, "password"))) {
        buf_truncate(&out->credentials, 0);
        rc = field_text(MEMBER(source, "username"), MAX_TEXT_BYTES, &out->credentials, err);
        buf_add_char(&out->credentials, ':');
        rc = rc ?: field_text(MEMBER(source, "password"), MAX_TEXT_BYTES, &out->credentials, err);
    }
    if (rc == 0 && out->credentials.len && !span_starts(buf_span(&out->url), "https://"))
        return field_refuse(source, err, "has a password, which is sent only over https");
    return rc;
}

/* Even with no password there is a rule, so that the host's trust roots are the ones that count. */
static void write_policy(const struct location *location, struct buf *out)
{
    buf_add_str(out, "{\"allow\":{\"*\":[],");
    json_add_string(out, span_of(location->authority.text));
    buf_add_str(out, ":[{");
    if (location->credentials.len) {
        buf_add_str(out, "\"transform\":[{\"headers\":{\"authorization\":\"Basic ");
        base64_encode(out, buf_span(&location->credentials), BASE64_PADDED);
        buf_add_str(out, "\"}}]");
    }
    buf_add_str(out, "}]}}");
    out->failed |= location->url.failed || location->credentials.failed;
}

static int read_fetch(const struct field *source, bool is_git, struct origin *out,
                      struct error *err)
{
    auto_with(location_free) struct location location = { 0 };
    auto_buf struct buf revision = { 0 };
    uint64_t depth = 0;
    int rc = field_check_object(source, is_git ? "type url username password depth revision" : "type url", err)
                 ?: read_url(MEMBER(source, "url"), &location, err) ?: read_credentials(source, &location, err)
                 ?: field_number(MEMBER(source, "depth"), 1, INT32_MAX, &depth, err)
                 ?: field_text(MEMBER(source, "revision"), MAX_TEXT_BYTES, &revision, err);
    if (rc == 0 && span_starts(buf_span(&revision), "-"))
        rc = field_refuse(MEMBER(source, "revision"), err, "cannot start with a dash");
    if (rc < 0)
        return rc;
    const char *words[] = { "sh", "-c", is_git ? git_script : tarball_script, "source",
                            buf_span(&location.url).data };
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        strings_add(&out->arguments, words[i]);
    buf_printf(&out->arguments, "%.0u%c", (unsigned)depth, '\0');
    strings_add(&out->arguments, buf_span(&revision).data);
    write_policy(&location, &out->policy.text);
    return out->arguments.failed || out->policy.text.failed ? fail(err, -ENOMEM, "out of memory")
                                                            : 0;
}

int origin_read(struct request *r, const struct field *source, struct origin *out)
{
    char type[16] = "", id[64] = "";
    int rc = field_check_object(source, NULL, &r->err)
                 ?: field_copy(MEMBER(source, "type"), type, sizeof(type), &r->err);
    if (rc < 0 || !field_is_set(source))
        return or_bad_request(r, rc);
    if (text_among(span_of(type), "git tarball"))
        return or_bad_request(r, read_fetch(source, type[0] == 'g', out, &r->err));
    if (strcmp(type, "snapshot") != 0)
        return refuse(r, 400, "bad_request", "source.type must be git, tarball or snapshot");
    rc = field_check_object(source, "type snapshotId", &r->err) ?: field_require(MEMBER(source, "snapshotId"), &r->err)
             ?: field_copy(MEMBER(source, "snapshotId"), id, sizeof(id), &r->err);
    return or_bad_request(r, rc) ?: find_snapshot(r, span_of(id), &out->snapshot);
}

struct fetch {
    struct request *r;
    struct buf *words;
};

/* Nobody else can see the sandbox yet, so its creator's going must end this. */
static int await_guest(struct session *session, int fd)
{
    const struct fetch *fetch = session->data;
    int rc;
    while ((rc = request_wait(fetch->r, fd, LOOK_EVERY_MS, false)) == 0)
        ;
    return MIN(rc, 0);
}

static int keep_last_words(struct session *session, enum answer type, struct span bytes,
                           struct error *err)
{
    struct buf *words = ((struct fetch *)session->data)->words;
    buf_add_span(words, bytes);
    buf_drop_front(words, words->len - MIN(words->len, (size_t)KEPT_ERROR_BYTES));
    return 0;
}

int origin_fetch(struct request *r, const struct sandbox *it, const struct origin *origin,
                 const struct document *policy)
{
    auto_buf struct buf words = { 0 };
    struct session session = { { .arguments = buf_span(&origin->arguments) },
                               MIN((uint64_t)FETCH_MS, r->tenant.max_lifetime_ms),
                               .input_fd = -1,
                               .on_output = keep_last_words,
                               .await = await_guest,
                               .data = &(struct fetch){ r, &words } };
    int rc = machine_begin(&it->machine, 2 * FETCH_MS, 0, true, &r->err) ?: network_impose(r->places, &it->machine, &origin->policy, it->box.id, &r->err)
                 ?: refuse_on(r, session_run(&it->machine, &session, &r->err), EREMOTE, 400, "source_failed");
    if (rc == 0 && ending_exit_code(session.ending, session.value))
        return refuse(r, 400, "source_failed", "the source could not be fetched: %s",
                      session.ending == ENDING_TIMED_OUT ? "it took too long"
                                                         : text_trim(buf_span(&words)).data);
    return rc ?: network_impose(r->places, &it->machine, policy, it->box.id, &r->err);
}

void origin_free(struct origin *origin)
{
    buf_free(&origin->arguments);
    document_free(&origin->policy);
}
