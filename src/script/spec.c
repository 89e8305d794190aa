#include "script/spec.h"

#include "protocol/worker.h"
#include "script/limits.h"

#include <errno.h>

#define TEXTS(spec)                                                                                \
    {                                                                                              \
        &(spec)->file_name, &(spec)->source, &(spec)->input, &(spec)->functions,                   \
            &(spec)->loader_identity, &(spec)->audience, &(spec)->context, &(spec)->locale,        \
            &(spec)->time_zone                                                                     \
    }

static int decode(struct spec *spec, struct reader *in)
{
    if (!read_u8(in, &spec->version))
        return -EBADMSG;
    if (spec->version < 1 || spec->version > LEDGER_VERSION)
        return -EPROTO;
    bool valid = read_bytes(in, spec->id, sizeof(spec->id)) &&
                 read_bytes(in, spec->seed, sizeof(spec->seed)) &&
                 read_u64(in, &spec->started_ms) && read_u64(in, &spec->max_age_ms) &&
                 read_u8(in, &spec->language) && spec->language < LANGUAGE_COUNT &&
                 read_u8(in, &spec->source_type) && spec->source_type < SOURCE_TYPE_COUNT &&
                 read_u8(in, &spec->loader) && spec->loader < LOADER_COUNT &&
                 limits_decode(in, &spec->limits);
    struct span *texts[] = TEXTS(spec);
    spec->locale = spec->time_zone = span_of("");
    for (size_t i = 0; valid && i < ARRAY_LEN(texts) - (spec->version == 1 ? 2 : 0); i++)
        valid = read_field(in, texts[i]);
    return valid ? 0 : -EBADMSG;
}

bool spec_own(struct spec *spec)
{
    struct buf *out = &spec->encoded;
    buf_add_u8(out, LEDGER_VERSION);
    buf_add(out, spec->id, sizeof(spec->id));
    buf_add(out, spec->seed, sizeof(spec->seed));
    buf_add_u64(out, spec->started_ms);
    buf_add_u64(out, spec->max_age_ms);
    buf_add_u8(out, spec->language);
    buf_add_u8(out, spec->source_type);
    buf_add_u8(out, spec->loader);
    limits_encode(out, &spec->limits);
    struct span *texts[] = TEXTS(spec);
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        buf_add_field(out, *texts[i]);
    return !out->failed && decode(spec, &(struct reader){ buf_span(out) }) == 0;
}

int spec_read(struct spec *spec, struct reader *in)
{
    struct span start = in->rest;
    int rc = decode(spec, in);
    if (rc < 0)
        return rc;
    buf_add(&spec->encoded, start.data, start.len - in->rest.len);
    return spec->encoded.failed ? -ENOMEM
                                : decode(spec, &(struct reader){ buf_span(&spec->encoded) });
}

void spec_free(struct spec *spec)
{
    buf_free(&spec->encoded);
}
