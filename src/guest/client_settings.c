/*
 * The files and variables by which unmodified programs find the resolver and trust the gateway.
 * They are plain files, because update-ca-certificates could not replace one that was mounted.
 */
#include "base/file.h"
#include "base/folder.h"
#include "base/io.h"
#include "guest/network.h"
#include "protocol/egress.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define RESOLVER_FILE "/etc/resolv.conf"
/* Here, a bundle that is rebuilt gets it again. */
#define AUTHORITY_FILE "/usr/local/share/ca-certificates/cordon.crt"
/* Chromium reads no bundle and no variable. */
#define CHROMIUM_POLICY_FILE "/etc/chromium/policies/managed/cordon.json"

enum {
    MAX_BUNDLE_BYTES = 8 * 1024 * 1024
};

static const char *const bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt", /* Debian, Alpine, and the default. */
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
};

static const char *const bundle_variables[] = {
    "SSL_CERT_FILE",  "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "GIT_SSL_CAINFO", "AWS_CA_BUNDLE",  "CARGO_HTTP_CAINFO",
};

static const char *const extra_variables[] = { "NODE_EXTRA_CA_CERTS", "DENO_CERT" };

static const char *trusted_bundle;

static bool read_regular(const char *path, struct buf *out)
{
    struct stat info;
    struct error ignored;
    auto_close int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fstat(fd, &info) == 0 && S_ISREG(info.st_mode) &&
           file_read_fd(fd, path, MAX_BUNDLE_BYTES, out, &ignored) == 0 &&
           out->len <= MAX_BUNDLE_BYTES;
}

static bool replace_file(const char *path, struct span text)
{
    char draft[128];
    snprintf(draft, sizeof(draft), "%s.cordon-new", path);
    folder_create_parents(path, 0755);
    unlink(draft);
    auto_close int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    bool is_replaced = fd >= 0 && io_write(fd, text) == 0 && rename(draft, path) == 0;
    if (!is_replaced)
        unlink(draft);
    return is_replaced;
}

void settings_name_resolver(bool replaces)
{
    if (replaces || access(RESOLVER_FILE, F_OK) < 0)
        replace_file(RESOLVER_FILE, span_of("nameserver " RESOLVER_TEXT "\n"));
}

/* Its policy lists each certificate as PEM does between the marks, but on one line. */
static void write_chromium_policy(struct span certificates)
{
    auto_buf struct buf policy = { 0 };
    buf_add_str(&policy, "{\"CACertificates\": [");
    const char *separator = "";
    for (struct span line; span_cut(&certificates, '\n', &line);) {
        if (span_starts(line, "-----BEGIN")) {
            buf_printf(&policy, "%s\"", separator);
            separator = ", ";
        } else {
            buf_add_span(&policy, span_starts(line, "-----END") ? span_of("\"") : line);
        }
    }
    buf_add_str(&policy, "]}\n");
    if (!policy.failed)
        replace_file(CHROMIUM_POLICY_FILE, buf_span(&policy));
}

void settings_trust(struct span certificate)
{
    write_chromium_policy(certificate);

    const char *path = bundles[0];
    for (size_t i = ARRAY_LEN(bundles); i-- > 0;)
        if (access(bundles[i], F_OK) == 0)
            path = bundles[i];
    auto_buf struct buf old = { 0 };
    auto_buf struct buf bundle = { 0 };
    if (!read_regular(path, &bundle) && access(path, F_OK) == 0)
        return;

    /* The authority of an earlier start, or of the sandbox that this is a copy of. */
    char *found = read_regular(AUTHORITY_FILE, &old) && old.len && bundle.len
                      ? memmem(bundle.data, bundle.len, old.data, old.len)
                      : NULL;
    if (found) {
        memmove(found, found + old.len, bundle.len - (size_t)(found - bundle.data) - old.len);
        buf_truncate(&bundle, bundle.len - old.len);
    }
    if (bundle.len && bundle.data[bundle.len - 1] != '\n')
        buf_add_char(&bundle, '\n');
    buf_add_span(&bundle, certificate);
    if (!bundle.failed && replace_file(path, buf_span(&bundle)) &&
        replace_file(AUTHORITY_FILE, certificate))
        trusted_bundle = path;
}

void settings_export(void)
{
    for (size_t i = 0; trusted_bundle && i < ARRAY_LEN(bundle_variables); i++)
        setenv(bundle_variables[i], trusted_bundle, 1);
    for (size_t i = 0; trusted_bundle && i < ARRAY_LEN(extra_variables); i++)
        setenv(extra_variables[i], AUTHORITY_FILE, 1);
}
