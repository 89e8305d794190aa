/* Ubuntu's AppArmor lets a program use a user namespace only if a profile says that it may. */
#pragma once

#include <stdbool.h>

/* To follow the message of a step that was not permitted. */
#define APPARMOR_ADVICE                                                                            \
    "AppArmor restricts user namespaces here, and Cordon's profile is not loaded for this "        \
    "program: see \"AppArmor\" in docs/reference/hosts.md"

/* Whether the restriction is on, and this process is under no profile of Cordon's. */
bool apparmor_restricts_namespaces(void);
