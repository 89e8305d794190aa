#include "sandbox/file_records.h"

int file_records_add(struct file_records *records, struct span bytes, struct error *err)
{
    buf_drop_front(&records->pending, records->taken_bytes);
    records->taken_bytes = 0;
    buf_add_span(&records->pending, bytes);
    return records->pending.failed ? fail_memory(err) : 0;
}

static int refuse_record(struct error *err)
{
    return fail(err, ERR_FILE_FAILED, "the guest's account of its files makes no sense");
}

static int take_record(struct file_records *records, struct reader *out, struct error *err)
{
    struct reader in = { span_skip(buf_span(&records->pending), records->taken_bytes) };
    uint32_t len;
    if (!read_u32(&in, &len))
        return 0;
    if (len > MAX_FILE_RECORD_BYTES)
        return refuse_record(err);
    if (!read_span(&in, len, &out->rest))
        return 0;
    records->taken_bytes = records->pending.len - in.rest.len;
    return 1;
}

/* A caller may well join it to a path of its own. */
static bool is_one_component(struct span name)
{
    return name.len && !span_is(name, "..") && !memchr(name.data, '/', name.len) &&
           !memchr(name.data, '\0', name.len);
}

static bool leads_downward(struct span path)
{
    struct span name;
    while (span_cut(&path, '/', &name))
        if (!is_one_component(name))
            return false;
    return is_one_component(name);
}

int file_records_take_entry(struct file_records *records, struct file_entry *out, struct error *err)
{
    struct reader in;
    int rc = take_record(records, &in, err);
    if (rc <= 0)
        return rc;
    return file_entry_decode(&in, out) && is_one_component(out->name) ? 1 : refuse_record(err);
}

int file_records_take_change(struct file_records *records, struct file_change *out,
                             struct error *err)
{
    struct reader in;
    int rc = take_record(records, &in, err);
    if (rc <= 0)
        return rc;
    if (!file_change_decode(&in, out))
        return refuse_record(err);

    bool has_path = out->type != CHANGE_READY && out->type != CHANGE_MISSED;
    bool is_sound = has_path ? leads_downward(out->path) : !out->path.len;
    return is_sound ? 1 : refuse_record(err);
}

void file_records_free(struct file_records *records)
{
    buf_free(&records->pending);
    records->taken_bytes = 0;
}
