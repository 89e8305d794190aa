/* A job's spec, as it goes from the server to the job's process. */
#include "base/reader.h"
#include "service/images/jobs.h"

static void add_text(struct buf *out, struct span text)
{
    buf_add_field(out, text);
    buf_add_char(out, '\0');
}

void image_job_spec_encode(const struct image_job_spec *spec, struct buf *out)
{
    buf_add_u8(out, spec->kind);
    buf_add_u8(out, spec->skips_cache);
    add_text(out, spec->name);
    add_text(out, spec->logins);
    add_text(out, spec->file);
    add_text(out, spec->target);
    add_text(out, spec->arguments);
    add_text(out, spec->policy);
}

static bool read_text(struct reader *in, struct span *out)
{
    uint8_t end;
    return read_field(in, out) && read_u8(in, &end) && !end;
}

bool image_job_spec_decode(struct span bytes, struct image_job_spec *out)
{
    struct reader in = { bytes };
    return read_u8(&in, &out->kind) && read_u8(&in, &out->skips_cache) &&
           read_text(&in, &out->name) && read_text(&in, &out->logins) &&
           read_text(&in, &out->file) && read_text(&in, &out->target) &&
           read_text(&in, &out->arguments) && read_text(&in, &out->policy) && reader_done(&in);
}
