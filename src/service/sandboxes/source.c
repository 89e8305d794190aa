/*
 * A repository or a tarball is fetched and unpacked by the guest, before anything of its tenant's
 * has run there. For that time its policy is the ceiling, and a password stays in the gateway.
 */
#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "http/target.h"
#include "service/sandboxes/command_text.h"
#include "service/sandboxes/internal.h"
#include "service/tenants/usage.h"

enum {
    KEPT_ERROR_BYTES = 400,
    EXIT_NOT_FOUND = 127,
    FETCH_MS = 10 * 60 * 1000
};

/* A revision is a branch, a tag or a commit, and git has no one command for all three. */
static const char git_script[] =
    "export GIT_TERMINAL_PROMPT=0; url=$1 depth=${2:+--depth=$2} revision=$3\n"
    "mkdir -p \"./$4\" && cd \"./$4\" || exit\n"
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

/* Takes any credentials out of the URL. */
static int split_url(struct span url, struct location *out, struct error *err)
{
    if (!span_starts(url, "https://") && !span_starts(url, "http://"))
        return fail(err, ERR_INVALID, "source.url must start with https:// or http://");

    const char *start = strchr(url.data, '/') + 2, *end = start + strcspn(start, "/?#");
    const char *at = memrchr(start, '@', (size_t)(end - start)), *after = at ? at + 1 : start;
    struct span host_text, port_text;
    struct host host;
    uint16_t port = 0;
    if (!authority_split((struct span){ after, (size_t)(end - after) }, &host_text, &port_text) ||
        !host_parse_written(host_text, &host) || (port_text.len && !port_parse(port_text, &port)))
        return fail(err, ERR_INVALID, "source.url has no valid host");

    out->authority = authority_of(&host, port);
    buf_printf(&out->url, "%.*s%s", (int)(start - url.data), url.data, after);
    if (at)
        percent_decode(&out->credentials, (struct span){ start, (size_t)(at - start) }, false);
    if (at && !memchr(start, ':', (size_t)(at - start)))
        buf_add_char(&out->credentials, ':');
    return 0;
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

/* The last part of the URL's path without ".git", as git names a clone. */
static struct span repository_name(struct span url)
{
    struct span name = span_of(""), part;
    for (struct span rest = { url.data, strcspn(url.data, "?#") }; rest.len;) {
        span_cut(&rest, '/', &part);
        if (part.len && !text_among(part, ". .. .git"))
            name = part;
    }

    struct span stem = { name.data, name.len - MIN(name.len, strlen(".git")) };
    bool has_suffix = span_is(span_skip(name, stem.len), ".git");
    return has_suffix && !text_among(stem, ". ..") ? stem : name;
}

int fetch_prepare(const struct sandbox_source *source, struct fetch *out, struct error *err)
{
    auto_with(location_free) struct location location = { 0 };
    int rc = split_url(source->url, &location, err);
    if (rc < 0)
        return rc;

    if (source->credentials) {
        buf_truncate(&location.credentials, 0);
        buf_add_span(&location.credentials, *source->credentials);
    }
    if (location.credentials.len && !span_starts(source->url, "https://"))
        return fail(err, ERR_INVALID, "source has a password, which is sent only over https");
    if (span_starts(source->revision, "-"))
        return fail(err, ERR_INVALID, "source.revision cannot start with a dash");

    const char *words[] = { "sh", "-c", source->is_git ? git_script : tarball_script, "source",
                            buf_span(&location.url).data };
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        strings_add(&out->arguments, words[i]);
    buf_printf(&out->arguments, "%.0u%c", (unsigned)source->depth, '\0');
    buf_printf(&out->arguments, "%.*s%c", SPAN_ARGS(source->revision), '\0');
    struct span url = buf_span(&location.url);
    struct span folder = source->has_own_folder ? repository_name(url) : span_of("");
    buf_printf(&out->arguments, "%.*s%c", SPAN_ARGS(folder), '\0');
    command_text_add(&out->audited_url, (struct span){ url.data, strcspn(url.data, "?#") },
                     span_of(""));
    write_policy(&location, &out->policy.text);
    out->has_credentials = location.credentials.len;
    bool has_failed = out->arguments.failed || out->audited_url.failed || out->policy.text.failed;
    return has_failed ? fail_memory(err) : 0;
}

struct fetch_progress {
    const struct sandbox_source *source;
    struct buf last_words;
};

/* Nobody else can see the sandbox yet, so its creator's going must end this. */
static int await_guest(void *data, int fd)
{
    const struct sandbox_source *source = ((struct fetch_progress *)data)->source;
    return source->wait ? source->wait(source->wait_data, fd) : 0;
}

static int keep_last_words(void *data, const struct exec_event *event, struct error *err)
{
    struct buf *words = &((struct fetch_progress *)data)->last_words;
    if (event->type == EXEC_STDOUT || event->type == EXEC_STDERR)
        buf_add_span(words, event->bytes);
    buf_drop_front(words, words->len - MIN(words->len, (size_t)KEPT_ERROR_BYTES));
    return 0;
}

/*
 * The gateway adds the credentials, so git believes that it has none. On a 401 it tries to ask for
 * some, and complains that it cannot.
 */
static bool was_unauthorized(struct span words)
{
    static const char *const signs[] = { "could not read Username", "returned error: 401" };
    for (size_t i = 0; i < ARRAY_LEN(signs); i++)
        if (memmem(words.data, words.len, signs[i], strlen(signs[i])))
            return true;
    return false;
}

int fetch_run(const struct context *context, const struct sandbox *sandbox,
              const struct sandbox_source *source, const struct fetch *fetch, struct error *err)
{
    int rc = sandbox_audit(context, &sandbox->row, "sandbox.fetch", fetch->audited_url.data, err);
    if (rc < 0)
        return rc;

    rc = usage_meter_from_now(context, &sandbox->session, err);
    if (rc < 0)
        return rc;

    rc = machine_begin(&sandbox->machine, &(struct begin){ 0 }, err);
    if (rc == 0)
        rc = policy_apply(context, sandbox, &fetch->policy, err);
    if (rc < 0)
        return as_internal_error(rc);

    auto_exec struct exec exec = NO_EXEC;
    struct exec_spec spec = { { .arguments = buf_span(&fetch->arguments) }, FETCH_MS };
    if (caller_has_quotas(context->caller))
        spec.timeout_ms = MIN(spec.timeout_ms, context->caller->tenant.max_lifetime_ms);
    struct fetch_progress progress = { source };
    struct exec_handler handler = { keep_last_words, await_guest, &progress };
    rc = exec_run(&sandbox->machine, &spec, &(struct exec_input){ 0 }, &handler, &exec, err);
    auto_buf struct buf words = progress.last_words;
    if (rc == ERR_GUEST_FAILED || rc == ERR_NO_PROGRAM)
        return ERR_SOURCE_FAILED;
    if (rc < 0 || !ending_exit_code(exec.ending, exec.value))
        return rc;

    struct span why = text_trim(buf_span(&words));
    if (exec.ending == ENDING_TIMED_OUT)
        why = span_of("it took too long");
    else if (ending_exit_code(exec.ending, exec.value) == EXIT_NOT_FOUND)
        why = span_of("the image needs git for a repository, and curl and tar for a tarball");
    else if (was_unauthorized(why) && fetch->has_credentials)
        why = span_of("its server has refused the username or the password");
    else if (was_unauthorized(why))
        why = span_of("its server asks for a username and a password, and none was given");
    return fail(err, ERR_SOURCE_FAILED, "the source could not be fetched: %.*s", SPAN_ARGS(why));
}

void fetch_free(struct fetch *fetch)
{
    buf_free(&fetch->arguments);
    buf_free(&fetch->audited_url);
    document_free(&fetch->policy);
}
