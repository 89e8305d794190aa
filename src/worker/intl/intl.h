/* Intl, and all else that depends on a locale or a time zone. */
#pragma once

#include "worker/builtin.h"

/* In the zygote. None of ICU's data is read until a script needs it. */
void intl_install(void);

/* For the run, where an empty one is en-US or UTC. It throws if ICU does not have one. */
bool intl_set_defaults(struct span locale, struct span time_zone);

/* The rest is for the files of this folder. */

/* Separated by spaces. */
extern const char number_units[];

void segments_install(void);
void to_locale_install(void);
void local_time_install(void);
bool local_time_enter(struct span zone_name);

/* It throws for any other value than a Date. */
bool date_read(JSValueConst date, double *ms);
