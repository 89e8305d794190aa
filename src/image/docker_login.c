#include "image/docker_login.h"

#include "base/base64.h"
#include "base/file.h"
#include "base/json.h"
#include "base/locate.h"
#include "base/members.h"
#include "base/memory_file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/value_check.h"

#include <signal.h>

#define HUB_REGISTRY "docker.io"
#define HUB_SERVER "https://index.docker.io/v1/"

enum {
    MAX_JSON_BYTES = 1024 * 1024,
    MAX_JSON_DEPTH = 32
};

struct stored_login {
    struct buf username, secret;
};

static void login_free(struct stored_login *login)
{
    buf_free(&login->username);
    buf_free(&login->secret);
}

static const struct member login_members[] = {
    { "Username", TEXT_AT(struct stored_login, username, MAX_JSON_BYTES) },
    { "Secret", TEXT_AT(struct stored_login, secret, MAX_JSON_BYTES) },
    { 0 },
};

/* If it is missing or damaged, what to say is left to skopeo. */
static bool read_config(struct buf *out)
{
    auto_buf struct buf path = { 0 };
    if (setting("DOCKER_CONFIG"))
        buf_printf(&path, "%s/config.json", setting("DOCKER_CONFIG"));
    else
        buf_printf(&path, "%s/.docker/config.json", setting("HOME") ?: "");

    struct error ignored;
    return file_read(buf_span(&path).data, MAX_JSON_BYTES, out, &ignored) == 0 &&
           value_check_plain(buf_span(out), MAX_JSON_DEPTH, &ignored) == 0;
}

/* Returns 1 with its answer, or 0 if it has no login for that server. */
static int ask_helper(const char *helper, const char *server, struct buf *answer, struct error *err)
{
    auto_free char *program = NULL;
    if (locate_program(helper, &program) < 0)
        return fail(err, ERR_SOURCE_FAILED,
                    "Docker's config.json has its login in %s, which is not in PATH", helper);

    auto_close int question_fd = memory_file_of("a registry", span_of(server));
    auto_close int answer_fd = memory_file_of("a login", span_of(""));
    int rc = MIN(question_fd, answer_fd);
    if (rc < 0)
        return fail_errno(err, rc, "cannot start %s", helper);

    int fds[] = { question_fd, answer_fd, STDERR_FILENO };
    char *argv[] = { program, "get", NULL };
    pid_t pid = process_spawn(
        &(struct launch){ program, argv, environ, fds, ARRAY_LEN(fds), SIGKILL }, err);
    if (pid < 0)
        return pid;

    int exit_code = process_wait(pid);
    lseek(answer_fd, 0, SEEK_SET);
    rc = file_read_fd(answer_fd, helper, MAX_JSON_BYTES, answer, err);
    if (rc < 0)
        return rc;
    if (exit_code == 0)
        return 1;
    if (span_starts(buf_span(answer), "credentials not found"))
        return 0;
    return fail(err, ERR_SOURCE_FAILED, "%s failed: %.200s", helper, buf_span(answer).data);
}

static int add_auth_file(const char *registry, const struct stored_login *login, struct buf *out,
                         struct error *err)
{
    /* For a token, the user's name is this word, and skopeo wants it with an empty password. */
    bool is_token = span_is(buf_span(&login->username), "<token>");
    auto_buf struct buf pair = { 0 };
    auto_buf struct buf encoded = { 0 };
    buf_printf(&pair, "%s:%s", buf_span(&login->username).data,
               is_token ? "" : buf_span(&login->secret).data);
    base64_encode(&encoded, buf_span(&pair), BASE64_PADDED);

    buf_add_str(out, "{\"auths\":{");
    json_add_string(out, span_of(registry));
    buf_add_str(out, ":{");
    json_add_span_member(out, "auth", buf_span(&encoded));
    if (is_token)
        json_add_span_member(out, "identitytoken", buf_span(&login->secret));
    buf_add_str(out, "}}}");
    return pair.failed || encoded.failed || out->failed ? fail_memory(err) : 0;
}

/* `docker login` leaves an empty entry under `auths`. A registry's own helper comes first. */
static bool find_helper(const struct field *config, const char *server, char *helper, size_t size)
{
    char store[64] = "";
    struct error ignored;
    struct field auths = field_of(config, "auths"), helpers = field_of(config, "credHelpers");
    struct field entry = field_of(&auths, server);
    if (!field_is_object(&entry) || field_of(&entry, "auth").json.len > strlen("\"\"") ||
        field_of(&helpers, server).json.len)
        return false;
    if (field_copy(MEMBER(config, "credsStore"), store, sizeof(store), &ignored) < 0 || !store[0])
        return false;

    snprintf(helper, size, "docker-credential-%s", store);
    return true;
}

int docker_login_find(const struct reference *reference, struct buf *out, struct error *err)
{
    char registry[IMAGE_NAME_SIZE], helper[96];
    COPY_SPAN(registry, ((struct span){ reference->location, strcspn(reference->location, "/") }));
    const char *server = strcmp(registry, HUB_REGISTRY) == 0 ? HUB_SERVER : registry;

    auto_buf struct buf config = { 0 };
    if (setting("REGISTRY_AUTH_FILE") || !read_config(&config) ||
        !find_helper(&(struct field){ buf_span(&config) }, server, helper, sizeof(helper)))
        return 0;

    auto_buf struct buf answer = { 0 };
    int rc = ask_helper(helper, server, &answer, err);
    if (rc <= 0)
        return rc;

    auto_with(login_free) struct stored_login login = { 0 };
    rc = value_check_plain(buf_span(&answer), MAX_JSON_DEPTH, err);
    if (rc == 0)
        rc = members_read_known(&(struct field){ buf_span(&answer) }, login_members, &login, err);
    if (rc < 0)
        return fail(err, ERR_SOURCE_FAILED, "%s gave no login", helper);
    return add_auth_file(registry, &login, out, err);
}
