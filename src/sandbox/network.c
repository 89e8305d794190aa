#include "sandbox/network.h"

#include "base/io.h"
#include "base/locate.h"
#include "base/seal.h"
#include "base/time.h"
#include "gateway/wire.h"
#include "sandbox/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#define KEY_FILE "policy.key"
#define LABEL "cdp1_"

enum {
    KEY_BYTES = 32
};

/* Only a command needs the environment, so only then does a supervisor hold it. */
static int resolve_all(const struct policy *policy, const char *folder, struct buf *values,
                       struct buf *environment, struct error *err)
{
    buf_each(&policy->sources, const struct source, source) {
        auto_buf struct buf value = { 0 };
        int rc = secret_resolve(source, folder, &value, err);
        if (rc < 0)
            return rc;
        buf_add_field(values, buf_span(&value));
        if (source->kind == SOURCE_COMMAND && !environment->len)
            for (char **variable = environ; *variable; variable++)
                strings_add(environment, *variable);
    }
    return 0;
}

int network_prepare(const struct document *document, const char *sandbox, struct buf *request,
                    struct error *err)
{
    auto_policy struct policy *policy = NULL;
    auto_buf struct buf values = { 0 };
    auto_buf struct buf environment = { 0 };
    struct span folder = buf_span(&document->folder);
    int rc = policy_parse(document_text(document), &policy, err)
                 ?: resolve_all(policy, folder.data, &values, &environment, err);
    if (rc < 0)
        return rc;
    struct policy_order order = { document_text(document),
                                  span_of(""),
                                  span_of(""),
                                  span_is(span_of(setting("CORDON_PROXY_RESOLVES")), "1"),
                                  buf_span(&values),
                                  monotonic_us() };
    if (!policy_allows_nothing(policy)) {
        order.proxy = span_of(setting("https_proxy") ?: setting("HTTPS_PROXY"));
        order.no_proxy = span_of(setting("no_proxy") ?: setting("NO_PROXY"));
    }
    buf_add_field(request, span_of(sandbox));
    buf_add_field(request, folder);
    buf_add_field(request, buf_span(&environment));
    policy_order_encode(request, &order);
    if (request->failed || values.failed || environment.failed)
        return fail(err, -ENOMEM, "out of memory");
    return request->len > MAX_ASK_BYTES
               ? fail(err, -E2BIG, "the policy, its values and the environment exceed %d bytes",
                      MAX_ASK_BYTES)
               : 0;
}

int network_apply(const struct machine *machine, const struct buf *request, struct error *err)
{
    auto_exchange struct exchange exchange = NO_EXCHANGE;
    return exchange_ask(&exchange, machine, ASK_POLICY, request, err);
}

static int read_key(const struct places *places, bool creates, char key[KEY_BYTES],
                    struct error *err)
{
    auto_close int fd = openat(places->home_fd, KEY_FILE,
                               (creates ? O_RDWR | O_CREAT : O_RDONLY) | O_CLOEXEC, 0600);
    struct stat info = { 0 };
    int rc = fd < 0 || flock(fd, LOCK_EX) < 0 || fstat(fd, &info) < 0 ? -errno : 0;
    if (rc == 0 && creates && info.st_size == 0) {
        rc =
            getentropy(key, KEY_BYTES) < 0 ? -errno : io_write(fd, (struct span){ key, KEY_BYTES });
        if (rc == 0 && (fsync(fd) < 0 || fsync(places->home_fd) < 0))
            rc = -errno;
    } else if (rc == 0) {
        rc = io_read(fd, key, KEY_BYTES, NEVER);
    }
    return rc < 0 ? fail_errno(err, rc == -EPIPE ? -ENODATA : rc, "cannot use %s/" KEY_FILE,
                               places->home)
                  : 0;
}

int network_seal(const struct places *places, const struct document *policy, struct buf *sealed,
                 struct error *err)
{
    char key[KEY_BYTES];
    if (!policy->text.len)
        return 0;
    int rc = read_key(places, true, key, err);
    if (rc < 0)
        return rc;
    auto_buf struct buf folder = { 0 };
    buf_add_field(&folder, buf_span(&policy->folder));
    buf_add_str(sealed, LABEL);
    if (!seal(sealed, (struct span){ key, sizeof(key) }, LABEL, buf_span(&folder),
              buf_span(&policy->text)) ||
        sealed->failed || folder.failed)
        return fail(err, -EIO, "cannot encrypt the policy");
    return 0;
}

static int open_sealed(const struct places *places, struct span sealed, struct document *out,
                       struct error *err)
{
    char key[KEY_BYTES];
    auto_buf struct buf plain = { 0 };
    if (!span_starts(sealed, LABEL))
        return fail(err, -EPROTO, "it needs a later Cordon");
    int rc = read_key(places, false, key, err);
    if (rc < 0)
        return rc;
    if (!unseal(&plain, (struct span){ key, sizeof(key) }, LABEL, span_skip(sealed, strlen(LABEL))))
        return fail(err, -EBADMSG, "it was stored under another " KEY_FILE);
    struct reader in = { buf_span(&plain) };
    struct span folder = span_of("");
    read_field(&in, &folder);
    buf_add_span(&out->folder, folder);
    buf_add_span(&out->text, in.rest);
    return out->folder.failed || out->text.failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

int network_load(const struct places *places, const char *owner, bool is_snapshot,
                 struct document *out, struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = store_read_policy(places->store, owner, is_snapshot, &sealed, err);
    if (rc < 0 || !sealed.len || open_sealed(places, buf_span(&sealed), out, err) == 0)
        return rc;
    return fail(err, -ENOKEY, "the policy of %s cannot be read, so give it one again: %s", owner,
                err->message);
}
