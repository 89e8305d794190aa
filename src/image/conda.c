/* The program curl does the fetching, because libcurl would slow the start of every command. */
#include "image/conda.h"

#include "base/file.h"
#include "base/locate.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/files.h"

#include <openssl/sha.h>
#include <signal.h>

#define DEFAULT_MIRROR "https://conda.anaconda.org/conda-forge"

enum {
    MAX_COMPLAINT_BYTES = 200
};

struct conda_file {
    const struct conda_package *package;
    struct buf bytes;
};

static int locate_curl(char **path, struct error *err)
{
    if (locate_program("curl", path) < 0)
        return fail(err, ERR_TRANSFER_FAILED,
                    "downloading from conda-forge needs curl: sudo apt-get install curl");
    return 0;
}

int conda_check(struct error *err)
{
    auto_free char *curl = NULL;
    return locate_curl(&curl, err);
}

void conda_downloads_free(struct conda_downloads *downloads)
{
    buf_each(&downloads->items, struct conda_file, download)
        buf_free(&download->bytes);
    buf_free(&downloads->items);
}

static void add_words(struct words *words, const struct conda_package *package)
{
    struct span mirror = span_of(setting("CORDON_CONDA_MIRROR") ?: DEFAULT_MIRROR);
    if (mirror.data[mirror.len - 1] == '/')
        mirror.len--;
    /* --disable comes first, or a ~/.curlrc could send the output elsewhere. */
    words_add_all(words, "curl --disable --silent --show-error --fail --location --globoff "
                         "--netrc-optional --proto =https,http,file --retry 2 "
                         "--connect-timeout 20 --speed-limit 1000 --speed-time 60 --url");
    words_add(words, "%.*s/%s/%s", SPAN_ARGS(mirror), package->platform, package->file);
}

/* It stops reading once it has more than the package's size. */
static int fetch(const struct conda_package *package, struct buf *out, struct error *err)
{
    auto_free char *curl = NULL;
    int rc = locate_curl(&curl, err);
    if (rc < 0)
        return rc;

    auto_words struct words words = { 0 };
    add_words(&words, package);
    auto_close int body_fd = -1;
    auto_close int log_fd = -1;
    struct launch launch = { curl, words_finish(&words), environ, .death_signal = SIGKILL };
    pid_t pid = process_spawn_piped(launch, &body_fd, &log_fd, err);
    if (pid < 0)
        return pid;

    rc = file_read_fd(body_fd, package->file, package->bytes, out, err);
    close_fd(&body_fd);
    int exit_code = process_wait(pid);
    if (rc < 0 || exit_code == 0 || out->len > package->bytes)
        return rc;

    auto_buf struct buf complaints = { 0 };
    file_read_fd(log_fd, "curl's messages", MAX_COMPLAINT_BYTES, &complaints, err);
    struct span rest = buf_span(&complaints), first;
    span_cut(&rest, '\n', &first);
    return fail(err, ERR_TRANSFER_FAILED, "%.*s", SPAN_ARGS(first));
}

static int check_hash(const struct conda_file *download, struct error *err)
{
    uint8_t sum[SHA256_DIGEST_LENGTH];
    char hex[DIGEST_SIZE];
    struct span bytes = buf_span(&download->bytes);
    if (!SHA256((const uint8_t *)bytes.data, bytes.len, sum))
        return fail_memory(err);
    hex_encode(hex, sum, sizeof(sum));
    if (strcmp(hex, download->package->sha256) != 0)
        return fail(err, ERR_TRANSFER_FAILED, "what came does not have the pinned SHA-256");
    return 0;
}

int conda_download(struct conda_downloads *downloads, const struct conda_package *package,
                   struct error *err)
{
    struct conda_file download = { package };
    int rc = fetch(package, &download.bytes, err);
    if (rc == 0)
        rc = check_hash(&download, err);
    if (rc < 0) {
        buf_free(&download.bytes);
        /* The mirror's URL may hold a password. */
        return fail(err, rc, "cannot download %s from %s: %.250s", package->file,
                    setting("CORDON_CONDA_MIRROR") ? "CORDON_CONDA_MIRROR" : DEFAULT_MIRROR,
                    err->message);
    }

    buf_add(&downloads->items, &download, sizeof(download));
    if (downloads->items.failed) {
        buf_free(&download.bytes);
        return fail_memory(err);
    }
    return 0;
}

int conda_copy_in(const struct conda_downloads *downloads, const struct machine *machine,
                  struct error *err)
{
    buf_each(&downloads->items, const struct conda_file, download) {
        char path[256];
        snprintf(path, sizeof(path), CONDA_GUEST_FOLDER "/%s", download->package->file);
        struct transfer transfer = { .input.bytes = buf_span(&download->bytes) };
        int rc = files_write(machine, path, NULL, &transfer, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}
