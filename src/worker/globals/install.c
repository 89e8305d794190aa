/* Implements worker/globals.h, so that worker/ needs no header of this folder or of intl/. */
#include "worker/exact_json.h"
#include "worker/globals.h"
#include "worker/globals/installers.h"
#include "worker/heap.h"
#include "worker/intl/intl.h"
#include "worker/values.h"

void globals_install(void)
{
    values_install();
    exact_json_install();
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
    exact_json_start(seed);
    performance_start();
    return intl_set_defaults(locale, time_zone);
}
