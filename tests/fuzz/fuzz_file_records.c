/* What a guest says of its files, a byte at a time. No name or path that is taken leads upward. */
#include "fuzz/fuzz.h"
#include "sandbox/file_records.h"

static void check_path(struct span path)
{
    must(!span_starts(path, "/") && !span_starts(path, "../") && !span_is(path, ".."));
    must(!memmem(path.data, path.len, "/../", 4));
}

static int take(struct file_records *records, bool wants_entry)
{
    struct file_entry entry;
    struct file_change change;
    struct error err;
    int rc = wants_entry ? file_records_take_entry(records, &entry, &err)
                         : file_records_take_change(records, &change, &err);
    if (rc > 0)
        check_path(wants_entry ? entry.name : change.path);
    return rc;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_with(file_records_free) struct file_records records = { 0 };
    struct error err;
    for (size_t i = 1; i < size; i++) {
        must(file_records_add(&records, (struct span){ (const char *)data + i, 1 }, &err) == 0);
        must(records.pending.len <= sizeof(uint32_t) + MAX_FILE_RECORD_BYTES);
        if (take(&records, data[0] & 1) < 0)
            break;
    }
    return 0;
}
