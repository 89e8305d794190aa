/* What the commands of `cordon sandbox` and `cordon exec` share. */
#pragma once

#include "cli/action.h"
#include "service/sandboxes/machines.h"
#include "service/sandboxes/sandboxes.h"

extern const struct action sandbox_exec_action, sandbox_shell_action, sandbox_logs_action,
    sandbox_attach_action, sandbox_kill_action, sandbox_cp_action, sandbox_publish_action,
    sandbox_ls_action, sandbox_ps_action, sandbox_snapshots_action, sandbox_policy_action,
    sandbox_network_action, sandbox_orphans_action, sandbox_adopt_action;

/* inside.c: "GUEST" or "HOST:GUEST". */
int parse_ports(const char *text, uint32_t *host_port, uint32_t *guest_port, struct error *err);

/* exec.c: a temporary machine as the flags have it. `policy` is for the spec to point to. */
int options_describe_machine(const struct options *options, struct document *policy,
                             struct machine_spec *out, struct error *err);

/* volume.c, for a flag's `apply`: adds NAME:PATH or NAME:PATH:ro to `mounts`. */
int options_add_mount(void *options, const char *value, struct error *err);

/* dockerfile.c */
extern const struct flag dockerfile_flags[];

/* Whether the operand of `cordon image build` is a folder, and not the name of an image. */
bool options_name_dockerfile(const struct options *options);
int dockerfile_build(struct service *service, const struct options *options, struct error *err);

/* orphans.c: says so if there are disks or snapshots that the store knows nothing of. */
void notify_of_orphans(struct service *service);

/* held_prompt.c: asks on the terminal if `can_ask`, or else says where it waits. It blocks. */
void approval_prompt(struct service *service, const char *id, bool can_ask);

/* policy.c */
extern const struct flag policy_flags[];

static inline bool options_have_policy(const struct options *options)
{
    return options->policy || options->allowed.len;
}

/* --policy, with each --allow added. */
int options_read_policy(const struct options *options, struct document *out, struct error *err);

/* Prints a policy without its secrets. */
int policy_print(const struct document *policy, struct error *err);

/* network_log.c: what a temporary machine was refused, and the --allow that would admit that. */
void summarise_blocked(struct service *service, const char *machine);
void summarise_blocked_in_sandbox(struct service *service, const char *name);
