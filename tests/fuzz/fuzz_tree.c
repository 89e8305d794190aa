/* A copy out, which must change nothing outside its destination. */
#include "fuzz/fuzz.h"
#include "support/tree_yard.h"

#include <fcntl.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The fuzzer keeps its findings by a relative path. */
    auto_close int home_fd = open(".", O_PATH | O_CLOEXEC);
    yard_receive((struct span){ (const char *)data, size }, 1 << 20);
    must(fchdir(home_fd) == 0);
    yard_clear();
    return 0;
}
