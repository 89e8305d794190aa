/* What the commands of sandboxes and servers share: their flags, and the way that each is run. */
#pragma once

#include "cli/cli.h"
#include "cli/flags.h"
#include "sandbox/machine.h"
#include "store/tenants.h"

enum {
    DEFAULT_TIMEOUT_MS = 5 * 60 * 1000,
    DEFAULT_LIFETIME_MS = 24 * 60 * 60 * 1000
};

#define DEFAULT_COPY_OUT_BYTES (UINT64_C(8) << 30)

struct options {
    struct operands operands;
    const char *image, *snapshot, *from, *setup, *user, *folder, *signal, *policy, *note;
    const char *json, *detach, *tty, *usage, *follow, *verify, *keep_snapshots, *deny_all, *all;
    const char *tenant, *role, *label, *value, *webhook, *no_webhook, *no_policy, *no_sandboxes;
    const char *tools, *no_elicitation, *orphan;
    struct tenant quotas;
    uint64_t vcpus, memory_bytes, disk_bytes, max_bytes;
    uint64_t timeout_ms, lifetime_ms, idle_ms, max_age_ms, ttl_ms, keep_count;
    struct buf environment, copies, ports, packages, allowed; /* Strings, each with its NUL. */
};

#define OPTION(field) offsetof(struct options, field)

extern const struct flag size_flags[], process_flags[], json_flags[];

struct action {
    const char *name, *summary;
    struct syntax syntax;
    /* Returns the exit code, or a negative errno. With -EINVAL the command line is to blame. */
    int (*run)(const struct places *places, struct options *options, struct error *err);
    bool passes_exit_code; /* A program's, so that every failure of ours is 125. */
};

int action_run(const struct action *action, char **words);

/* Runs the one that the first word names. The list ends with NULL. */
int actions_dispatch(const char *group, const struct action *const *actions, char **words);

/* Fills in the default sizes and checks them all. */
int options_settle_size(struct options *options, struct error *err);

/* A new sandbox's settings: those of the flags, and the defaults for the rest. */
struct sandbox_record options_describe_sandbox(const struct options *options);

/* For before a boot: fails if none is possible, and says so if it will be emulated. */
int prepare_to_boot(struct error *err);

/* The name of this process's user, for a record of who did something. */
const char *user_name(void);

/* A line of progress, or any other notice. */
void notify(const char *text);

/* Says so if there are disks or snapshots that the store knows nothing of. */
void notify_of_orphans(const struct places *places);

/* "GUEST" or "HOST:GUEST". */
int parse_ports(const char *text, uint32_t *host_port, uint32_t *guest_port, struct error *err);

/* As sandbox_open(), with the notices. */
int open_sandbox(const struct places *places, const char *name, struct machine *machine,
                 struct error *err);

extern const struct action sandbox_exec_action, sandbox_shell_action, sandbox_logs_action,
    sandbox_kill_action, sandbox_cp_action, sandbox_publish_action, sandbox_ls_action,
    sandbox_ps_action, sandbox_snapshots_action, sandbox_policy_action, sandbox_network_action,
    sandbox_orphans_action, sandbox_adopt_action;
