#include "image/skopeo.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/memory_file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/time.h"
#include "image/docker_login.h"
#include "image/limits.h"
#include "sandbox/exec.h"
#include "sandbox/network_authorities.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>

/* It gets these as descriptors, since it would cut a path at a colon. */
#define SOURCE_PATH "/proc/self/fd/3"
#define FOLDER_PATH "/proc/self/fd/4"
#define LOGIN_PATH "/proc/self/fd/5"
#define AUTHORITIES_PATH "/proc/self/fd/6"

enum {
    WATCH_INTERVAL_US = 200000,
    /* For the manifest, and a guest's own writes. */
    STORED_SLACK_BYTES = 64 * 1024 * 1024,
    REGISTRY_ANSWER_SECONDS = 120,
    MAX_LOG_BYTES = 64 * 1024
};

static const char *const transports[] = {
    [REFERENCE_LAYOUT] = "oci",
    [REFERENCE_DOCKER_ARCHIVE] = "docker-archive",
    [REFERENCE_OCI_ARCHIVE] = "oci-archive",
};

#define LOG_IN                                                                                     \
    "log in with docker login or skopeo login", "give a valid login for its registry in logins"
#define NEEDS_TLS                                                                                  \
    "a registry needs TLS, unless it is on this host's loopback", "a registry needs TLS"
#define CHOOSE_ONE                                                                                 \
    "choose one, as in oci:FOLDER:TAG or docker-archive:FILE:NAME", "upload one image"

static const struct {
    const char *sign, *for_operator, *for_tenant;
} advice[] = {
    { "unauthorized", LOG_IN },
    { "authentication required", LOG_IN },
    { "access to the resource is denied", LOG_IN },
    { "unknown authority", "add its authority to " AUTHORITIES_FILE,
      "the operator can add its authority to " AUTHORITIES_FILE },
    { "HTTP response to HTTPS client", NEEDS_TLS },
    { "does not look like a TLS handshake", NEEDS_TLS },
    { "more than one image", CHOOSE_ONE },
    { "expected 1 item", CHOOSE_ONE },
    { "dial tcp 127.", "check the registry's address",
      "a tenant cannot reach the server's loopback" },
    /* It gives root any folder that an OCI archive has no entry for. */
    { "operation not permitted",
      "unpack an OCI archive with tar and give its folder, or give a tarball of files to cordon "
      "image import",
      "it is no archive of an image" },
    { "manifest unknown", "check its name and its tag", "check its name and its tag" },
    { "pinging container registry", "check the registry's address",
      "check the registry's address, and that the tenant's ceiling allows it" },
};

static void add_start(struct words *words, const struct skopeo_source *source, const char *command)
{
    words_add_all(words, "skopeo --override-os linux --override-arch amd64 --tmpdir");
    words_add(words, "%s", source->fetcher ? "/tmp" : FOLDER_PATH);
    words_add_all(words, command);
}

static void add_source(struct words *words, const struct skopeo_source *source,
                       const char *tls_flag)
{
    const struct reference *reference = source->reference;
    if (reference->kind != REFERENCE_REGISTRY) {
        words_add(words, "%s:%s%s%s", transports[reference->kind],
                  source->fetcher ? FETCHER_ARCHIVE : SOURCE_PATH, reference->tag[0] ? ":" : "",
                  reference->tag);
        return;
    }

    if (reference_is_loopback(reference))
        words_add(words, "%s=false", tls_flag);
    if (source->digest)
        words_add(words, "docker://%s@sha256:%s", reference->location, source->digest);
    else
        words_add(words, "docker://%s", reference->text);
}

static int read_from_start(int fd, size_t max_bytes, struct buf *out, struct error *err)
{
    lseek(fd, 0, SEEK_SET);
    return file_read_fd(fd, "skopeo's output", max_bytes, out, err);
}

/* Its last line is like: time="…" level=fatal msg="what it was doing: … \"quoted\": the cause" */
static int explain(const struct skopeo_source *source, struct span log, int exit_code,
                   struct error *err)
{
    static const char start[] = "level=fatal msg=\"";
    const char *fatal = strstr(log.data, start);
    if (!fatal)
        return fail(err, ERR_INTERNAL, "skopeo failed with exit code %d: %.*s", exit_code,
                    SPAN_ARGS(text_trim(log)));

    auto_buf struct buf words = { 0 };
    for (const char *c = fatal + strlen(start); *c && *c != '"'; c++) {
        bool is_escape = c[0] == '\\' && c[1];
        c += is_escape;
        buf_add_char(&words, (char)(is_escape && *c == 'n' ? ' ' : *c));
    }

    /* The cause is at the end. */
    const char *cause = buf_span(&words).data;
    /* It says this of any image that it cannot open. */
    if (span_starts(span_of(cause), "Error parsing image name") && strstr(cause, "\": "))
        cause = strstr(cause, "\": ") + strlen("\": ");
    while (strlen(cause) > 220 && strstr(cause, ": "))
        cause = strstr(cause, ": ") + 2;
    for (size_t i = 0; i < ARRAY_LEN(advice); i++)
        if (strstr(cause, advice[i].sign))
            return fail(err, ERR_SOURCE_FAILED, "%.220s (%s)", cause,
                        source->fetcher ? advice[i].for_tenant : advice[i].for_operator);
    return fail(err, ERR_SOURCE_FAILED, "%.220s", cause);
}

/* One run of skopeo. */
struct skopeo_run {
    const struct skopeo_source *source;
    copy_watcher *watch;
    void *data;
    uint64_t bytes_before; /* That a fetcher held at the start. */
    struct buf answer, log;
    struct error *err;
};

static void run_free(struct skopeo_run *run)
{
    buf_free(&run->answer);
    buf_free(&run->log);
}

static uint64_t count_stored_bytes(const struct skopeo_run *run)
{
    const struct skopeo_source *source = run->source;
    if (!source->fetcher)
        return folder_count_bytes(source->folder_fd, ".");
    uint64_t bytes = fetcher_stored_bytes(source->fetcher);
    return bytes - MIN(bytes, run->bytes_before);
}

/* skopeo first unpacks an archive that it cannot read in place, even to tell its manifest. */
static uint64_t max_stored_bytes(const struct skopeo_source *source)
{
    uint64_t bytes = source->fetcher ? source->fetcher->max_bytes : MAX_DOWNLOAD_BYTES;
    return (source->reference->kind == REFERENCE_REGISTRY ? 1 : 2) * bytes + STORED_SLACK_BYTES;
}

/* Waits until `fd` is readable, for as long as skopeo may go on. */
static int await_readable(void *data, int fd)
{
    struct skopeo_run *run = data;
    while (io_wait(fd, POLLIN, monotonic_us() + WATCH_INTERVAL_US) == -ETIMEDOUT) {
        uint64_t stored_bytes = count_stored_bytes(run);
        if (stored_bytes > max_stored_bytes(run->source))
            return fail(run->err, ERR_TOO_LARGE, "its layers are larger than they may be");

        int rc = run->watch(run->data, stored_bytes, run->err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* It has ended, whatever this returns. */
static int await_exit(struct skopeo_run *run, pid_t pid)
{
    auto_close int pid_fd = pidfd_open(pid, 0);
    int rc = pid_fd < 0 ? fail_errno(run->err, -errno, "cannot watch skopeo")
                        : await_readable(run, pid_fd);
    if (rc < 0)
        kill(pid, SIGKILL);

    int exit_code = process_wait(pid);
    return rc < 0 ? rc : exit_code;
}

static int store_in_memory(const struct buf *text, int *fd, struct error *err)
{
    if (text->failed)
        return fail_memory(err);

    *fd = memory_file_of("for skopeo", buf_span(text));
    return *fd < 0 ? fail_errno(err, *fd, "cannot start skopeo") : 0;
}

/* Gives skopeo the login that it cannot find by itself, if there is one. */
static int add_stored_login(struct words *words, const struct reference *reference, int *login_fd,
                            struct error *err)
{
    auto_buf struct buf login = { 0 };
    int rc = docker_login_find(reference, &login, err);
    if (rc < 0 || !login.len)
        return rc;

    words_add(words, "--authfile=" LOGIN_PATH);
    return store_in_memory(&login, login_fd, err);
}

/* Go reads the system's folder of roots as well as this file, which has those of the operator. */
static int add_authorities(struct words *environment, int *authorities_fd, struct error *err)
{
    auto_buf struct buf pem = { 0 };
    int rc = network_read_authorities(&pem, err);
    if (rc < 0 || !pem.len)
        return rc;

    const char *chosen = setting("SSL_CERT_FILE");
    rc = chosen ? file_read(chosen, MAX_DOCUMENT_BYTES, &pem, err) : 0;
    if (rc < 0)
        return rc;

    words_add(environment, "SSL_CERT_FILE=" AUTHORITIES_PATH);
    return store_in_memory(&pem, authorities_fd, err);
}

/* Returns its exit code. */
static int run_on_host(struct words *words, struct skopeo_run *run, struct error *err)
{
    const struct skopeo_source *source = run->source;
    auto_free char *program = NULL;
    if (locate_program("skopeo", &program) < 0)
        return fail(err, ERR_UNSUPPORTED, "that needs skopeo: sudo apt-get install skopeo");

    auto_close int answer_fd = memfd_create("skopeo's answer", MFD_CLOEXEC);
    auto_close int log_fd = memfd_create("skopeo's log", MFD_CLOEXEC);
    if (answer_fd < 0 || log_fd < 0)
        return fail_errno(err, -errno, "cannot start skopeo");

    auto_words struct words environment = { 0 };
    auto_close int login_fd = -1;
    auto_close int authorities_fd = -1;
    bool is_registry = source->reference->kind == REFERENCE_REGISTRY;
    int rc = is_registry ? add_stored_login(words, source->reference, &login_fd, err) : 0;
    if (rc == 0 && is_registry)
        rc = add_authorities(&environment, &authorities_fd, err);
    if (rc < 0)
        return rc;

    /* Of two variables with one name, Go takes the first. */
    for (char **variable = environ; *variable; variable++)
        words_add(&environment, "%s", *variable);
    int fds[] = { -1,       answer_fd,     log_fd, source->path_fd, source->folder_fd,
                  login_fd, authorities_fd };
    struct launch launch = { program, words_finish(words), words_finish(&environment),
                             fds,     ARRAY_LEN(fds),      SIGKILL };
    pid_t pid = process_spawn(&launch, err);
    if (pid < 0)
        return pid;

    int exit_code = await_exit(run, pid);
    if (exit_code < 0)
        return exit_code;

    rc = exit_code ? read_from_start(log_fd, MAX_LOG_BYTES, &run->log, err)
                   : read_from_start(answer_fd, MAX_DOCUMENT_BYTES, &run->answer, err);
    return rc < 0 ? rc : exit_code;
}

static int keep_output(void *data, const struct exec_event *event, struct error *err)
{
    struct skopeo_run *run = data;
    if (event->type == EXEC_STDERR && run->log.len < MAX_LOG_BYTES)
        buf_add_span(&run->log, event->bytes);
    if (event->type == EXEC_STDOUT && run->answer.len <= MAX_DOCUMENT_BYTES)
        buf_add_span(&run->answer, event->bytes);
    return run->answer.failed ? fail_memory(err) : 0;
}

/* Returns its exit code. */
static int run_in_fetcher(const struct words *words, struct skopeo_run *run, struct error *err)
{
    const struct fetcher *fetcher = run->source->fetcher;
    run->bytes_before = fetcher_stored_bytes(fetcher);
    static const char environment[] = "REGISTRY_AUTH_FILE=" FETCHER_LOGINS;
    if (words->text.failed)
        return fail_memory(err);

    auto_exec struct exec exec = NO_EXEC;
    struct exec_spec spec = { { TASK_PROGRAM, .user = span_of("root"),
                                .arguments = buf_span(&words->text),
                                .environment = { environment, sizeof(environment) } } };
    struct exec_handler handler = { keep_output, await_readable, run };
    int rc = exec_run(&fetcher->machine, &spec, &(struct exec_input){ 0 }, &handler, &exec, err);
    return rc < 0 ? rc : ending_exit_code(exec.ending, exec.value);
}

/* `answer` may be NULL. */
static int run_skopeo(struct words *words, const struct skopeo_source *source, copy_watcher *watch,
                      void *data, struct buf *answer, struct error *err)
{
    auto_with(run_free) struct skopeo_run output = { source, watch, data, .err = err };
    int exit_code =
        source->fetcher ? run_in_fetcher(words, &output, err) : run_on_host(words, &output, err);
    if (exit_code)
        return exit_code < 0 ? exit_code : explain(source, buf_span(&output.log), exit_code, err);
    if (!answer)
        return 0;

    buf_add_span(answer, buf_span(&output.answer));
    return answer->failed ? fail_memory(err) : 0;
}

static int watch_deadline(void *deadline_us, uint64_t stored_bytes, struct error *err)
{
    if (monotonic_us() < *(const uint64_t *)deadline_us)
        return 0;
    return fail(err, ERR_SOURCE_FAILED, "the registry gave no answer in %d seconds",
                REGISTRY_ANSWER_SECONDS);
}

static int inspect(const struct skopeo_source *source, const char *command, struct buf *out,
                   struct error *err)
{
    auto_words struct words words = { 0 };
    add_start(&words, source, command);
    add_source(&words, source, "--tls-verify");
    /* A large archive can take any time to read. */
    uint64_t deadline_us = NEVER;
    if (source->reference->kind == REFERENCE_REGISTRY)
        deadline_us = monotonic_us() + REGISTRY_ANSWER_SECONDS * UINT64_C(1000000);
    return run_skopeo(&words, source, watch_deadline, &deadline_us, out, err);
}

int skopeo_read_manifest(const struct skopeo_source *source, struct buf *out, struct error *err)
{
    return inspect(source, "inspect --raw", out, err);
}

int skopeo_read_config(const struct skopeo_source *source, struct buf *out, struct error *err)
{
    return inspect(source, "inspect --raw --config", out, err);
}

int skopeo_copy(const struct skopeo_source *source, enum copy_form form, copy_watcher *watch,
                void *data, struct error *err)
{
    auto_words struct words words = { 0 };
    add_start(&words, source,
              "copy --quiet --retry-times 3 --remove-signatures "
              "--dest-oci-accept-uncompressed-layers");
    add_source(&words, source, "--src-tls-verify");
    const char *folder = source->fetcher ? FETCHER_FOLDER : FOLDER_PATH;
    words_add(&words, form == COPY_AS_LAYOUT ? "oci:%s:image" : "dir:%s", folder);
    int rc = run_skopeo(&words, source, watch, data, NULL, err);
    if (rc < 0 || !source->fetcher)
        return rc;
    return fetcher_take_files(source->fetcher, source->folder_fd, err);
}
