/* The `console` global, whose lines go to the host as MSG_LOG. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void console_install(void);

bool console_has_printed(void);

/* Lets the console skip formatting what the host would drop. The host enforces the limit itself. */
void console_limit(size_t max_bytes);
