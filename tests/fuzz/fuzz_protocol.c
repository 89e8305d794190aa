/* A worker's messages. If they pause the run, they are played again as its replay. */
#include "fuzz/fuzz.h"
#include "support/fake_worker.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = { (const char *)data, size };
    cordon_run *run = fake_run(NULL);
    fake_play(run, input);
    if (run->result.status == CORDON_INTERRUPTED) {
        cordon_run *resumed = fake_run(run->result.continuation);
        must(resumed->phase == RUN_GREETING);
        fake_play(resumed, input);
        run_destroy(resumed);
    }
    run_destroy(run);
    return 0;
}
