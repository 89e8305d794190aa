/*
 * What a guest knows of its gateway: the authority that it trusts, and the addresses that it has
 * for names. Its programs keep both in memory, so each later gateway of this guest takes them over.
 * They come from a gateway, and only another one interprets them.
 */
#include "base/memory_file.h"
#include "sandbox/supervisor/authorities.h"
#include "sandbox/supervisor/egress.h"

static struct {
    struct buf key, certificate;
    struct buf names; /* The latest, each with its NUL. */
    uint64_t first_name_number;
    size_t name_count;
    struct buf trusted; /* What the guest was last told to trust. */
} identity;

bool gateway_identity_on_authority(struct reader *in)
{
    return !identity.key.len && in->rest.len <= MAX_AUTHORITY_BYTES &&
           read_field_into(in, &identity.key) && read_field_into(in, &identity.certificate);
}

bool gateway_identity_on_name(struct reader *in)
{
    struct span name = in->rest;
    if (name.len > MAX_LOG_FIELD_BYTES || memchr(name.data, '\0', name.len))
        return false;

    buf_printf(&identity.names, "%.*s%c", SPAN_ARGS(name), '\0');
    if (identity.names.failed)
        return false;
    if (++identity.name_count < 2 * KEPT_NAMES)
        return true;

    /* Many at once, so that a stream of new names costs no more than a copy of each. */
    struct span kept = buf_span(&identity.names);
    for (size_t i = 0; i < KEPT_NAMES; i++)
        strings_next(&kept);
    buf_drop_front(&identity.names, identity.names.len - kept.len);
    identity.first_name_number += KEPT_NAMES;
    identity.name_count -= KEPT_NAMES;
    return true;
}

static void encode_for_gateway(struct buf *out)
{
    buf_add_field(out, buf_span(&identity.key));
    buf_add_field(out, buf_span(&identity.certificate));
    buf_add_u64(out, identity.first_name_number);
    buf_add_field(out, buf_span(&identity.names));
}

int gateway_identity_open(struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    encode_for_gateway(&bytes);
    int fd = bytes.failed ? -ENOMEM : memory_file_of("identity", buf_span(&bytes));
    return fd < 0 ? fail_errno(err, fd, "cannot start a gateway") : fd;
}

bool gateway_identity_has_authority(void)
{
    return identity.certificate.len;
}

bool gateway_identity_update_trust(struct span *certificates)
{
    /* The operator's too, since the guest itself verifies a server that has no rules. */
    auto_buf struct buf wanted = { 0 };
    buf_add_span(&wanted, buf_span(&identity.certificate));
    buf_add_span(&wanted, authorities_text());
    if (wanted.failed || span_equal(buf_span(&wanted), buf_span(&identity.trusted)))
        return false;

    buf_free(&identity.trusted);
    identity.trusted = wanted;
    wanted = (struct buf){ 0 };
    *certificates = buf_span(&identity.trusted);
    return true;
}

void gateway_identity_encode(struct buf *out)
{
    encode_for_gateway(out);
    buf_add_field(out, buf_span(&identity.trusted));
}

bool gateway_identity_decode(struct reader *in)
{
    gateway_identity_forget();
    if (!read_field_into(in, &identity.key) || !read_field_into(in, &identity.certificate) ||
        !read_u64(in, &identity.first_name_number) || !read_field_into(in, &identity.names) ||
        !read_field_into(in, &identity.trusted))
        return false;

    for (struct span rest = buf_span(&identity.names); strings_next(&rest);)
        identity.name_count++;
    return true;
}

void gateway_identity_forget(void)
{
    struct buf *parts[] = { &identity.key, &identity.certificate, &identity.names,
                            &identity.trusted };
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        buf_free(parts[i]);
    identity.first_name_number = identity.name_count = 0;
}
