/* What the commands that call the service share: their flags, and the way that each is run. */
#pragma once

#include "cli/cli.h"
#include "cli/flags.h"
#include "sandbox/machine.h"
#include "service/service.h"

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
    const char *to, *by, *csv, *grace;
    const char *tools, *no_elicitation, *orphan, *prune;
    const char *tag, *shared, *file, *target, *no_cache, *default_policy, *no_default_policy;
    const char *live, *auto_pause, *start, *ready;
    struct tenant quotas;
    uint64_t vcpus, memory_bytes, disk_bytes, max_bytes;
    uint64_t timeout_ms, lifetime_ms, idle_ms, max_age_ms, ttl_ms, keep_count;
    uint64_t after, limit;
    struct buf environment, copies, ports, packages, allowed; /* Strings, each with its NUL. */
    struct buf mounts;                                        /* Of struct volume_mount. */
};

#define OPTION(field) offsetof(struct options, field)

extern const struct flag size_flags[], process_flags[], json_flags[];

/* For a flag's `apply`: adds NAME=VALUE to `environment`. A bare name has this process's value. */
int options_add_variable(void *options, const char *value, struct error *err);

struct action {
    const char *name, *summary;
    struct syntax syntax;
    /* Returns the exit code, or an error. With ERR_INVALID the command line is to blame. */
    int (*run)(struct service *service, struct options *options, struct error *err);
    bool passes_exit_code; /* A program's, so that every failure of ours is 125. */
    bool is_only_for_runs;
};

int action_run(const struct action *action, char **words);

/* Runs the one that the first word names. The list ends with NULL. */
int actions_dispatch(const char *group, const struct action *const *actions, char **words);

/* Whoever runs this command. */
const struct caller *cli_caller(void);

/* A line of progress, or any other notice. */
void notify(const char *text);
