/* A line from QEMU's monitor. */
#include "fuzz/fuzz.h"
#include "sandbox/vmm/qmp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err = { "" };
    int meaning = qmp_interpret((struct span){ (const char *)data, size }, &err);
    must(meaning < 0 ? err.message[0] != '\0' : meaning <= QMP_MIGRATED);
    return 0;
}
