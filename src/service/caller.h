/* Who is asking, and what each role may do. */
#pragma once

#include "service/trace_context.h"
#include "store/tenants.h"

enum {
    ACTOR_SIZE = NAME_SIZE + OBJECT_ID_SIZE + 4
};

enum role {
    ROLE_AGENT = 1 << 0,
    ROLE_APPROVER = 1 << 1,
    ROLE_ADMIN = 1 << 2,
    ROLE_OPERATOR = 1 << 3 /* Whoever runs Cordon on this host. No key has this role. */
};

/* Each is the set of roles that have it. */
enum permission {
    MAY_READ = ROLE_AGENT | ROLE_APPROVER | ROLE_ADMIN | ROLE_OPERATOR, /* And stop or cancel. */
    MAY_WORK = ROLE_AGENT | ROLE_ADMIN | ROLE_OPERATOR,
    MAY_DECIDE = ROLE_APPROVER | ROLE_ADMIN | ROLE_OPERATOR,
    MAY_ADMINISTER = ROLE_ADMIN | ROLE_OPERATOR,
    MAY_OPERATE = ROLE_OPERATOR
};

/* The name of a key's role. NULL for the operator's. */
const char *role_name(enum role role);

/* Zero for what is no key's role. */
enum role role_named(const char *name);

/* Zero is nobody, who may do nothing. */
struct caller {
    enum role role;
    struct tenant tenant; /* Without a name, the operator's calls reach every tenant's things. */
    struct key key;
    uint64_t audit_bytes;       /* Of its tenant's log, as its key was checked. */
    char actor[ACTOR_SIZE];     /* For the audit log. */
    struct trace_context trace; /* What its work is part of. */
};

/* The user of this process. */
struct caller caller_operator(void);

static inline bool caller_may(const struct caller *caller, enum permission permission)
{
    return (unsigned)caller->role & (unsigned)permission;
}

/* ERR_FORBIDDEN unless it may. */
int caller_check(const struct caller *caller, enum permission permission, struct error *err);

/* Quotas hold for all but the operator. */
static inline bool caller_has_quotas(const struct caller *caller)
{
    return caller->role != ROLE_OPERATOR;
}

/* NULL for all. */
static inline const char *caller_tenant(const struct caller *caller)
{
    bool reaches_all = caller->role == ROLE_OPERATOR && !caller->tenant.name[0];
    return reaches_all ? NULL : caller->tenant.name;
}
