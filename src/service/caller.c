#include "service/caller.h"

#include <pwd.h>

static const char *const role_names[] = { "agent", "approver", "admin" };

const char *role_name(enum role role)
{
    for (unsigned i = 0; i < ARRAY_LEN(role_names); i++)
        if (role == 1U << i)
            return role_names[i];
    return NULL;
}

enum role role_named(const char *name)
{
    for (unsigned i = 0; i < ARRAY_LEN(role_names); i++)
        if (strcmp(name, role_names[i]) == 0)
            return 1U << i;
    return 0;
}

struct caller caller_operator(void)
{
    struct caller caller = { .role = ROLE_OPERATOR };
    const struct passwd *user = getpwuid(getuid());
    if (user)
        COPY_TEXT(caller.actor, user->pw_name);
    else
        snprintf(caller.actor, sizeof(caller.actor), "user %u", getuid());
    return caller;
}

int caller_check(const struct caller *caller, enum permission permission, struct error *err)
{
    if (caller_may(caller, permission))
        return 0;
    return fail(err, ERR_FORBIDDEN, "a key with the role %s may not do this", caller->key.role);
}
