/* Makes a worker without Intl and the web's globals, to show what they cost a run that uses none.
 */
#include "worker/globals.h"

void globals_install(void)
{
}

bool globals_start(const uint8_t seed[WIRE_SEED_BYTES], struct span locale, struct span time_zone)
{
    return true;
}
