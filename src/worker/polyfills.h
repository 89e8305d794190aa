/* Built-ins that QuickJS lacks or gets wrong. They come from core-js, when a script first uses one.
 */
#pragma once

void polyfills_install(void);
