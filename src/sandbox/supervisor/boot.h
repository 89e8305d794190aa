/* What boot.c shares with main.c and with the files that keep templates. */
#pragma once

#include "sandbox/supervisor/supervisor.h"

/* Adds a sentence to those that the machine's starter gets once it has booted. */
void boot_add_notice(const char *text);
struct span boot_notices(void);

/*
 * template.c: removes a template that has failed where a cold boot has worked. The next start saves
 * a new one. After a second failure within an hour, template_use() refuses for an hour.
 */
void template_reject(const struct paths *paths, const char *key, const char *reason);

/* Undoes template_use(), whatever that returned. */
void template_release(struct vmm_config *config);
