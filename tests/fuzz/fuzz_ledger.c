/* A ledger inside a genuine token, as from a damaged store, and then a worker that replays it. */
#include "fuzz/fuzz.h"
#include "support/fake_worker.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = { { (const char *)data, size } };
    uint8_t has_own_spec;
    struct span records;
    if (!read_u8(&in, &has_own_spec) || !read_field(&in, &records))
        return 0;

    auto_buf struct buf ledger = { 0 };
    if (!has_own_spec) {
        cordon_run *model = fake_run(NULL);
        buf_add_span(&ledger, buf_span(&model->ledger.spec.encoded));
        run_destroy(model);
    }
    buf_add_span(&ledger, records);

    auto_buf struct buf token = { 0 };
    struct error err;
    must(token_seal(&token, span_of(FAKE_SECRET), UINT64_MAX, buf_span(&ledger), &err) == 0);
    cordon_run *run = fake_run(token.data);
    fake_play(run, in.rest);
    run_destroy(run);
    return 0;
}
