#include "sandbox/network_authorities.h"

#include "base/file.h"
#include "blobs/paths.h"

#include <errno.h>
#include <openssl/pem.h>
#include <stdio.h>
#include <sys/stat.h>

#define BEGIN_MARK "BEGIN CERTIFICATE-"

enum {
    /* Twice a distribution's whole bundle, and half of what one request to a guest can hold. */
    MAX_FILE_BYTES = 512 * 1024
};

static size_t count_marks(const char *text)
{
    size_t count = 0;
    for (; (text = strstr(text, BEGIN_MARK)); text++)
        count++;
    return count;
}

static void add_certificate(struct buf *pem, X509 *certificate)
{
    BIO *output = BIO_new(BIO_s_mem());
    char *text = NULL;
    long len =
        output && PEM_write_bio_X509(output, certificate) ? BIO_get_mem_data(output, &text) : 0;
    if (len > 0)
        buf_add(pem, text, (size_t)len);
    else
        pem->failed = true;
    BIO_free(output);
}

/* Returns how many came before the end, or before the first that is damaged. */
static size_t copy_certificates(const char *text, struct buf *pem)
{
    BIO *input = BIO_new_mem_buf(text, -1);
    size_t count = 0;
    pem->failed |= !input;
    for (X509 *certificate; input && (certificate = PEM_read_bio_X509(input, NULL, NULL, ""));) {
        add_certificate(pem, certificate);
        X509_free(certificate);
        count++;
    }
    BIO_free(input);
    return count;
}

static int read_authorities(const char *home, struct buf *pem, struct error *err)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s/" AUTHORITIES_FILE, home);
    if (path.failed)
        return fail_memory(err);
    struct stat info;
    if (lstat(path.data, &info) < 0 && errno == ENOENT)
        return 0;

    auto_buf struct buf file = { 0 };
    int rc = file_read(path.data, MAX_FILE_BYTES, &file, err);
    if (rc < 0)
        return rc;
    if (file.len > MAX_FILE_BYTES)
        return fail(err, -EFBIG, "%s has more than %d KiB", path.data, MAX_FILE_BYTES / 1024);

    const char *text = buf_span(&file).data;
    size_t wanted = count_marks(text);
    if (!wanted)
        return fail(err, -EBADMSG,
                    "%s has no line -----" BEGIN_MARK "----: it must be PEM, and not DER or UTF-16",
                    path.data);
    size_t count = copy_certificates(text, pem);
    if (pem->failed)
        return fail_memory(err);
    if (count < wanted)
        return fail(err, -EBADMSG, "%s has a certificate that is damaged or indented", path.data);
    return 0;
}

int network_read_authorities(struct buf *pem, struct error *err)
{
    auto_paths struct paths paths;
    int rc = paths_open_home(&paths, err);
    return rc < 0 ? rc : read_authorities(paths.home, pem, err);
}
