/* What the supervisor does for its gateway, which can reach no file and start no program. */
#pragma once

#include "policy/policy.h"
#include "protocol/gateway.h"
#include "sandbox/supervisor/client.h"

/* A policy, with what its commands need. */
struct policy_context {
    struct policy *policy;
    char *folder;
    struct buf environment;
    struct buf order; /* The body of its ORDER_POLICY. */
};

struct egress {
    char sandbox[NAME_SIZE]; /* Empty for a machine that is no sandbox's. */
    int logs_fd;
    struct policy_context context; /* Zero until a policy is given. */
    bool has_started_gateway, is_changing_policy;
};

extern struct egress egress;

/* gateway.c: the process. One that has no policy starts when the guest first speaks to it. */
int gateway_await_guest(struct error *err);
int gateway_start(struct error *err);
void gateway_order(enum order type, const struct buf *body);

/*
 * Gives the relay a new connection, which resets the guest's own. A gateway that has a policy keeps
 * its connection, since its secrets, its authority and its held requests would end with it.
 */
void gateway_reconnect(void);
bool gateway_is_reconnecting(void);

/*
 * For a connection that is lost already, while no policy is being applied. The next gateway has the
 * same policy and authority, and no held request.
 */
void gateway_replace(void);

/* For good: it is never started again, so the guest has no network until its next start. */
void gateway_kill(const char *reason);

/* For the machine's end. What the gateway has reported so far is still logged. */
void gateway_stop(void);

/* For a start that has failed, before another. No gateway has had a policy by then. */
void gateway_forget(void);

/* Logs what is not a decision of the gateway's. */
void gateway_log(const char *reason);

/* gateway_identity.c: returns the file for GATEWAY_IDENTITY. */
int gateway_identity_open(struct error *err);
bool gateway_identity_has_authority(void);

/* Gives the body of a REQUEST_TRUST. False if the guest has had the same already. */
bool gateway_identity_update_trust(struct span *certificates);

void gateway_identity_encode(struct buf *out);
bool gateway_identity_decode(struct reader *in);

/*
 * Each serves one enum report, and returns false if that is malformed or out of turn. The others
 * forget what was under way, for a gateway that has ended.
 */

/* gateway_identity.c */
bool gateway_identity_on_authority(struct reader *in);
bool gateway_identity_on_name(struct reader *in);
void gateway_identity_forget(void);

/* policy_change.c */
bool policy_change_on_applied(struct reader *in);
bool policy_change_on_refused(struct reader *in);
void policy_change_abandon(const char *reason);
void policy_change_repeat(void); /* Gives the current policy to a gateway's successor. */

/* renewal.c. Renewals are also abandoned when the policy changes. */
bool renewal_on_need(struct reader *in);
void renewals_abandon(void);

/* held.c */
bool held_on_hold(struct reader *in);
bool held_on_withdraw(struct reader *in);
void held_abandon(void);
bool held_is_any_waiting(void);
