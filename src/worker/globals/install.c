#include "worker/globals.h"
#include "worker/globals/parts.h"
#include "worker/heap.h"
#include "worker/intl/intl.h"

void globals_install(void)
{
    intl_install();
    dom_exception_install();
    abort_install();
    bytes_as_text_install();
    crypto_install();
    performance_install();
    polyfills_install();
    heap_close_gaps();
}

bool globals_start(const uint8_t seed[WIRE_SEED_BYTES], struct span locale, struct span time_zone)
{
    crypto_seed(seed);
    performance_start();
    return intl_set_defaults(locale, time_zone);
}
