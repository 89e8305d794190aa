#include "service/sealed.h"

#include "base/home.h"
#include "base/reader.h"
#include "base/seal.h"

#define LABEL "cdp1_"

int document_seal(const struct document *document, struct buf *sealed, struct error *err)
{
    char key[HOME_KEY_BYTES];
    if (!document->text.len)
        return 0;
    int rc = home_read_key(true, key, err);
    if (rc < 0)
        return rc;
    auto_buf struct buf folder = { 0 };
    buf_add_field(&folder, buf_span(&document->folder));
    buf_add_str(sealed, LABEL);
    if (!seal(sealed, (struct span){ key, sizeof(key) }, LABEL, buf_span(&folder),
              buf_span(&document->text)) ||
        sealed->failed || folder.failed)
        return fail(err, ERR_INTERNAL, "cannot encrypt what is to be stored");
    return 0;
}

int document_unseal(struct span sealed, struct document *out, struct error *err)
{
    char key[HOME_KEY_BYTES];
    auto_buf struct buf plain = { 0 };
    if (!sealed.len)
        return 0;
    if (!span_starts(sealed, LABEL))
        return fail(err, ERR_VERSION, "it needs a later Cordon");
    int rc = home_read_key(false, key, err);
    if (rc < 0)
        return rc;
    if (!unseal(&plain, (struct span){ key, sizeof(key) }, LABEL, span_skip(sealed, strlen(LABEL))))
        return fail(err, ERR_INTERNAL, "it was stored under another " HOME_KEY_FILE);
    struct reader in = { buf_span(&plain) };
    struct span folder = span_of("");
    read_field(&in, &folder);
    buf_add_span(&out->folder, folder);
    buf_add_span(&out->text, in.rest);
    return out->folder.failed || out->text.failed ? fail_memory(err) : 0;
}
